"""Checks that a machine is ready, each with its fix."""
