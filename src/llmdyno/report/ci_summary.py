"""A batch as GitHub's step summary: what failed and why, then the figures."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from llmdyno.results.verdicts import Verdict
from llmdyno.analysis.untyped import headline
from llmdyno.metrics import describe, format_figure, number
from llmdyno.report.markup import escape, titled_table

Record = Mapping[str, Any]
MAX_BYTES = 1 << 20  # GitHub drops a larger summary whole
_MARKS = {"ok": "✅", "interrupted": "⏹️"}
_VERDICT_MARKS = {"faster": "✅", "same": "✅", "inconclusive": "❔"}
_CUT = "\n\n*The summary is cut short here. The artifact has every result.*\n"


def case_name(result: Record) -> str:
    """The model, and the point where a model has several."""
    point = result.get("point") or {}
    own = point.get("id") not in (None, point.get("workload"))
    return f"{result.get('model')} [{point['id']}]" if own else str(result.get("model"))


def render_summary(
    batch_id: str,
    results: Sequence[Record],
    skipped: Sequence[Record],
    verdicts: Sequence[Verdict],
    room: int,
    analyses: Iterable[tuple[Record, str]] = (),
) -> str:
    title = next((result["label"] for result in results if result.get("label")), "llmdyno")
    counts = Counter(str(result.get("status")) for result in results) + Counter(skipped=len(skipped))
    tally = ", ".join(f"{count} {status}" for status, count in counts.items()) or "nothing ran"
    images = dict.fromkeys(image for result in results if (image := (result.get("setup") or {}).get("image")))
    on = f" on {', '.join(images)}" if images else ""
    lines = [f"## {escape(title)}", "", escape(f"Batch {batch_id}{on}: {tally}."), ""]
    lines += titled_table("Failures", ["GPU", "Model", "Cause", "Evidence", "Advice"], _failures(results))
    lines += titled_table("Regression gate", ["GPU", "Model", "Verdict", "Detail"], _verdicts(verdicts))
    columns = ["GPU", "Model", "Status", "Throughput", "Median TTFT", "Median TPOT", "Warnings"]
    lines += titled_table("Results", columns, map(_figures, results))
    lines += titled_table("Warnings", ["Code", "Message"], _warnings(results))
    reasons = ([entry.get("gpu"), entry.get("model") or entry.get("key"), entry.get("reason")] for entry in skipped)
    lines += titled_table("Skipped", ["GPU", "Model", "Reason"], reasons)
    for result, markdown in analyses:
        heading = f"{case_name(result)} on {result.get('gpu')}: where the time went"
        lines += [f"### {escape(heading)}", "", markdown]
    text = "\n".join(lines) + "\n"
    content = text.encode(errors="replace")
    if len(content) <= room:
        return content.decode()
    return content[: room - len(_CUT)].rpartition(b"\n")[0].decode() + _CUT if room > len(_CUT) else ""


def _failures(results: Sequence[Record]) -> Iterable[list[object]]:
    for result in results:
        if result.get("status") != "ok" and (failure := result.get("failure")):
            yield [result.get("gpu"), case_name(result), *map(failure.get, ("cause", "evidence", "advice"))]


def verdict_names(verdicts: Sequence[Verdict]) -> list[str]:
    """The model and the point; and the metric, where a point has several."""
    counts = Counter((verdict.gpu, verdict.model, verdict.point) for verdict in verdicts)
    names = []
    for verdict in verdicts:
        name = f"{verdict.model} [{verdict.point}]" if verdict.point else verdict.model
        if verdict.metric and counts[verdict.gpu, verdict.model, verdict.point] > 1:
            name += f" {verdict.metric}"
        names.append(name)
    return names


def _verdicts(verdicts: Sequence[Verdict]) -> Iterable[list[object]]:
    for verdict, name in zip(verdicts, verdict_names(verdicts), strict=True):
        mark = _VERDICT_MARKS.get(verdict.verdict, "❌")
        yield [verdict.gpu, name, f"{mark} {verdict.verdict}", verdict.message]


def _figures(result: Record) -> list[object]:
    status, metrics = str(result.get("status")), result.get("metrics") or {}
    throughput = None
    if name := headline({"metrics": metrics}):
        label, unit = describe(name)
        throughput = format_figure(metrics[name], unit) + ("" if name == "output_throughput" else f" ({label.lower()})")
    latencies = [format_figure(number(metrics.get(f"median_{kind}_ms")), "ms") for kind in ("ttft", "tpot")]
    codes = ", ".join(dict.fromkeys(warning["code"] for warning in result.get("warnings") or []))
    return [result.get("gpu"), case_name(result), f"{_MARKS.get(status, '❌')} {status}", throughput, *latencies, codes]


def _warnings(results: Sequence[Record]) -> Iterable[tuple[str, str]]:
    return dict.fromkeys((each["code"], each["message"]) for result in results for each in result.get("warnings") or [])
