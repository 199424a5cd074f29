"""A bundle's first page, which also serves as the text of a bug report."""

from llmdyno.metrics import format_figure, metric_named
from llmdyno.report.columns import own_metrics
from llmdyno.report.markup import code_block, escape, titled_table
from llmdyno.report.verdicts import detail_of, left_out_of
from llmdyno.results.result import Result
from llmdyno.results.verdicts import Verdict


def _facts(result: Result) -> dict[str, object]:
    setup, hardware = result.setup, result.hardware
    cards = [f"{card.product or card.name} ({card.arch or card.vendor})" for card in hardware.gpus]
    facts: dict[str, object] = {
        "Status": result.status,
        **{name.capitalize(): text for name, text in (result.failure or {}).items()},
        "GPU": ", ".join(cards) or result.gpu,
        "Kernel": hardware.kernel,
        "Driver": hardware.driver,
        "Engine": result.engine,
        "Image": setup.image,
        "Digest": setup.image and setup.image_digest,
        "Versions": ", ".join(f"{name} {version}" for name, version in setup.versions.items()),
        "Revision": setup.revision,
        "Arguments": " ".join(setup.args),
        "Side": result.side,
        "Made": result.created,
    }
    for name in filter(None, (result.headline(), *own_metrics(result))):
        metric = metric_named(name)
        facts[metric.title] = format_figure(result.figure(name), metric.unit)
    return facts


def render_readme(result: Result, verdicts: list[Verdict], notes: list[str], reruns: bool) -> str:
    lines = [f"# {escape(result.model)} on {escape(result.gpu)}", ""]
    lines += titled_table("The run", ["Fact", "Value"], [row for row in _facts(result).items() if row[1]], level=2)
    rows = [(verdict.verdict, left_out_of(verdict), detail_of(verdict)) for verdict in verdicts]
    lines += titled_table("Its verdicts", ["Verdict", "Left out", "Detail"], rows, level=2)
    lines += titled_table("Its variables", ["Name", "Value"], result.setup.env.items(), level=2)
    lines += ["`run/` has its result and logs.", ""]
    if reruns:
        lines += ["## Run it again", "", "Read `rerun.sh` and `yaml/models.yaml` first: they say what will run.", ""]
        lines += code_block("sh rerun.sh             # needs llmdyno; further flags, such as --gpu 0, are passed on")
    return "\n".join([*lines, *(f"- {escape(note)}" for note in notes)]) + "\n"
