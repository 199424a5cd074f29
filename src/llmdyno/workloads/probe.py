"""Measuring a card's own limits, with no model."""

from llmdyno.workloads.base import Point, Workload


class Probe(Workload[Point]):
    name = task = "probe"
    point_type = Point
    headlines = columns = ("read_bandwidth",)
    required_packages = ("torch",)
    is_benchmark = False
    steady_load = False  # its load changes from test to test, and the clock with it
