"""What `bench` prints of its run."""

from llmdyno.report.console import say, warn
from llmdyno.report.serving_tables import show_load, show_trials
from llmdyno.results.result import Result


def show_bench(result: Result) -> None:
    show_trials(result.trials)
    show_load(result.metrics)
    warn(result.warnings)
    if result.failure:
        say(result.failure["advice"], "red")
