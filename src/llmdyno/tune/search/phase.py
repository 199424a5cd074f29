"""Starts the search of settings, with its knobs in the order that the baseline's trace suggests."""

from llmdyno.tune.bench import JobBench, analysis_of
from llmdyno.tune.search.loop import tune_settings
from llmdyno.tune.search.proposals import Search
from llmdyno.tune.space import Setup, ordered
from llmdyno.tune.tuner import Tuner


def search_settings(tuner: Tuner, bench: JobBench) -> None:
    manifest, run = bench.manifest, bench.traced(Setup())
    traced = bench.remember(lambda: [finding["code"] for finding in analysis_of(run).get("findings", ())])
    knobs = ordered(manifest.knobs, findings := [*manifest.findings, *traced])
    if findings and knobs:
        bench.remark("settings", f"{', '.join(findings)}: so the order is {', '.join(knob.name for knob in knobs)}")
    tune_settings(tuner, Search(knobs, manifest.seed, manifest.known))
