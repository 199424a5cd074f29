"""Starts the search of settings, with its knobs in the order that the baseline's trace suggests."""

from llmdyno.tune.launcher import BatchLauncher, analysis_of
from llmdyno.tune.search.loop import tune_settings
from llmdyno.tune.search.proposals import Search
from llmdyno.tune.space import Variant, ordered
from llmdyno.tune.tuner import Tuner


def search_settings(tuner: Tuner, launcher: BatchLauncher) -> None:
    manifest = launcher.manifest
    findings = manifest.findings + launcher.remember(lambda: _findings_in_trace(launcher))
    knobs = ordered(manifest.knobs, findings)
    if findings and knobs:
        names = ", ".join(knob.name for knob in knobs)
        launcher.remark("settings", f"{', '.join(findings)}: so the knobs are tried as {names}")
    tune_settings(tuner, Search(knobs, manifest.seed, manifest.known))


def _findings_in_trace(launcher: BatchLauncher) -> list[str]:
    analysis = analysis_of(launcher.traced(Variant()))
    return [finding["code"] for finding in analysis.get("findings", ())]
