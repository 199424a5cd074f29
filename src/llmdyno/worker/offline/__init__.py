"""Drivers that run the offline workloads inside an engine's own Python.

An engine that `runs_offline` has a module of its name here, with a class `Driver` that fulfils `base.OfflineDriver`.
"""
