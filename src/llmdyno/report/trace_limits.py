"""The screen that ends an analysis: where a token's time goes, each part against its limit, and what to do first."""

from typing import Any

from llmdyno.report.console import console, say, say_beside, warn
from llmdyno.report.trace_resources import print_aim, print_counters, print_resources
from llmdyno.report.trace_tables import gain, headline, percent, print_kernels, print_source, print_tables, show
from llmdyno.traces.account import TIMED_WINDOW, TRACED_STEPS
from llmdyno.traces.findings import format_us

Row = dict[str, Any]
_WORTH_A_ROW = 0.02  # of the whole
_USUAL_ROWS, _FEW_ROWS = 10, 5
_FIGURES_WIDTH = 56  # of the table of parts, without its kernels


def print_analysis(analysis: Row, top: int | None = _USUAL_ROWS) -> None:
    """The answer comes last, since a terminal shows the end. With `top` None, it comes without the tables."""
    print_aim(analysis)
    print_source(analysis)
    if top is None and analysis["files"]:
        say("For the timeline, kernels, roofline and library logs, add --top 10.", style="dim")
        if not _shows_parts(analysis):
            print_kernels(analysis, _FEW_ROWS)
        print_counters(analysis, _FEW_ROWS)
    else:
        rows = _USUAL_ROWS if top is None else top
        print_tables(analysis, rows)
        print_resources(analysis, rows)
    if analysis["files"]:
        _print_answer(analysis)
    if analysis["warnings"]:
        say()
    warn(analysis["warnings"])


def _shows_parts(analysis: Row) -> bool:
    """With no limits and no steps, the categories say as much."""
    return bool(analysis["limit_coverage"] or analysis["phases"])


def _print_answer(analysis: Row) -> None:
    say()
    say_beside("", headline(analysis), style="bold")
    if analysis["mix"]:
        say_beside("", describe_mix(analysis["mix"]))
    if analysis["account"]:
        _print_account(analysis["account"])
    if _shows_parts(analysis):
        _print_parts(analysis)
    _print_findings(analysis["findings"])


def describe_mix(mix: Row) -> str:
    if mix["untraced_phases"]:
        return f"The trace lacks {' and '.join(mix['untraced_phases'])}, so shares are of the traced steps alone."
    phases = ", ".join(f"{phase['phase']} {_rounded(phase['share'])}" for phase in mix["phases"] if phase["share"])
    timed, rebuilt = format_us(mix["timed_step_us"]), format_us(mix["rebuilt_step_us"])
    return f"Weighted as it was timed: {phases}. A step took {timed}, and its traced kernels take {rebuilt}."


def _rounded(share: float) -> str:
    if share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _print_account(account: Row) -> None:
    tokens = account["tokens"] or 1
    entries = [(row["title"], row["time_us"]) for row in account["rows"] if _has_own_row(row)]
    rest = [row["time_us"] for row in account["rows"] if not _has_own_row(row)]
    if rest:
        entries.append((f"the rest, each under {_WORTH_A_ROW:.0%}", sum(rest)))
    entries.append(("measured", account["measured_us"]))
    title = "Where the time goes"
    if account["tokens"]:
        title = "An output token's time" if account["basis"] == TIMED_WINDOW else "A token's time"
    rows = [(name, format_us(time / tokens), percent(time / account["measured_us"])) for name, time in entries]
    show(title, ("spent on", ">time", ">share"), rows)


def _has_own_row(entry: Row) -> bool:
    return abs(entry["share"]) >= _WORTH_A_ROW


def _print_parts(analysis: Row) -> None:
    limits, whole = analysis["limits"], sum(part["time_us"] for part in analysis["parts"])
    parts = [part for part in analysis["parts"] if part["time_us"] >= _WORTH_A_ROW * whole]
    if analysis["account"] and analysis["basis"] != TRACED_STEPS:
        whole = analysis["account"]["measured_us"]  # as in the account and the findings
    title = "Parts"
    if analysis["limit_coverage"]:
        title += f" against the {limits['source']} limits of the {limits['card'] or 'device'}"
        title += f" ({analysis['limit_coverage']:.0%} of their time has one)"
    rows = [
        (part["title"], percent(part["time_us"] / whole), *_against_limit(part), _main_kernel(part)) for part in parts
    ]
    share = ">of traced" if analysis["basis"] == TRACED_STEPS else ">share"
    show(title, ("part", share, ">of limit", "limited by", "mostly"), rows)
    model = analysis["model"]
    if analysis["limit_coverage"] and analysis["phases"] and (model is None or model["source"] == "estimate"):
        say("With --model, every part gets a limit.", style="dim")
    for part in parts:
        if part["note"]:
            say_beside("* ", f"{part['title']}: {part['note']}.", style="dim")


def _main_kernel(part: Row) -> str:
    """Cut to fit, so that each part takes one line."""
    name: str = part["kernels"][0]["short_name"]
    room = max(console().width - _FIGURES_WIDTH, 12)
    return name if len(name) <= room else f"{name[: room - 3]}..."


def _against_limit(part: Row) -> tuple[str | None, str | None]:
    if part["limit_us"] is None:
        return None, None
    share = f"{part['share_of_limit']:.0%}" + (" *" if part["note"] else "")
    return share, "kernel starts" if part["floor_us"] > part["limit_us"] else part["bound"]


def _print_findings(findings: list[Row]) -> None:
    if findings:
        say("\nFindings", style="bold")
    for number, finding in enumerate(findings, 1):
        say_beside(f"{number}. ", f"{finding['message']} {gain(finding)}".rstrip())
        say_beside("   ", finding["evidence"])
        say_beside("   ", f"Next: {finding['advice']}")
        if finding["command"]:  # on one line, to be copied
            say(f"     {finding['command']}")
