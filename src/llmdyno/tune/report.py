"""A tuning run for people: its plan before it starts, and its outcome in the terminal and as Markdown."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from llmdyno.metrics import describe, format_figure
from llmdyno.report.console import console, say, table
from llmdyno.report.markup import code_block, escape, titled_table
from llmdyno.tune.jobs import Manifest
from llmdyno.units import format_duration
from llmdyno.worker.engines import engine_named

State = Mapping[str, Any]
Table = tuple[str, Sequence[str], list[Sequence[object]]]
NO_SCORE = "The evaluation's last line holds no score, so only its exit code judges quality."


def plan_lines(manifest: Manifest) -> dict[str, str]:
    order, job = manifest.order, manifest.baseline
    lengths = f"the prompts of {order.prompts}" if order.prompts else f"{order.isl} tokens in"
    limits = " ".join(f"{name}:{most:g}" for name, most in order.limits.items())
    lines = {
        "model": f"{job.model}, under {job.engine}, in {job.image or job.python or 'the default Python'}",
        "cards": ", ".join(" + ".join(gpu.name for gpu in lane.gpus) for lane in manifest.lanes),
        "baseline": shlex.join(job.args) or "the engine's defaults",
        "load": f"{order.conc} streams of {order.requests_per_stream} requests; {lengths}, {order.osl} out",
        "goal": f"{'more' if order.higher_is_better else 'less'} {order.metric}"
        + (f", until it is {order.target:.0%} better" if order.target else ""),
        "limits": limits and f"{limits} ms, for {order.limits_share:.0%} of the requests",
        "budget": f"{format_duration(order.budget_s)}, with the last comparison",
        "phases": ", ".join(order.phases),
        "gates": f"over {order.threshold:.0%} faster in fresh interleaved launches; quality by "
        + (order.eval_command or "the log-probabilities of fixed texts"),
        "starts from": "; ".join(map(str, manifest.known)),
        "kernels": ", ".join(filter(None, [*(c.name for c in order.candidates), order.kernel_command])),
    }
    return {name: text for name, text in lines.items() if text}


def show_plan(manifest: Manifest) -> None:
    for name, text in plan_lines(manifest).items():
        say(f"{name:<12}{text}")
    rows = [(knob.name, ", ".join(knob.choices)) for knob in manifest.knobs]
    rows += [(name, f"(left out: {why})") for name, why in manifest.left_out.items()]
    say()
    console().print(table(("Knob", "Values to try"), rows) if rows else "")
    say()


def speed_up(ratio: float | None, interval: Sequence[float] | None) -> str | None:
    return (ratio and f"{ratio:.2f}x" + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "")) or None


def figure(state: State, value: float | None) -> str:
    return format_figure(value, describe(state["metric"])[1])


def headline(state: State) -> str:
    used = f"{format_duration(state['spent_s'])} of {format_duration(state['budget_s'])}"
    ending = f"The run stopped ({state['stop_reason']}) after {len(state['trials'])} trials, in {used}."
    return " ".join([state["problem"]] if state["problem"] else [_answer(state), *_caveats(state)]) + f" {ending}"


def _answer(state: State) -> str:
    before = figure(state, state["baseline"])
    if not state["confirmed"]:
        return f"No gain {'confirmed' if state['unconfirmed'] else 'found'}: the baseline stays, at {before}."
    gain = f"{speed_up(state['ratio'], state['interval'])}, from {before} to {figure(state, state['best'])}"
    return f"Confirmed: {gain}, by {min(state['final']['launches'])} fresh launches a side."


def _caveats(state: State) -> Iterator[str]:
    if doubted := state["unconfirmed"]:
        measured = state["final"] and f", and measured {speed_up(state['final']['ratio'], state['final']['interval'])}"
        yield f"{doubted['setup']} passed the gates{measured or ''}, but {doubted['reason']}."
    if state["confirmed"] and state["crashes"]:
        yield f"One of its launches failed ({state['crashes'][0]}), and was replaced."
    if state["stop_reason"] == "budget" and all(trial["role"] == "baseline" for trial in state["trials"]):
        yield "The budget is too short to try anything: allow about 20 launches."
    if state["limits_met"] is False:
        met = state["within_limits"] and f" A trial of {state['within_limits']} met them."
        yield f"It misses the latency limits.{met or ''}"
    if state["quality"]["by_exit_code_alone"]:
        yield NO_SCORE
    for card, cause in state["dropped_cards"].items():
        yield f"{card} was left out, since the baseline fails on it ({cause})."


def _tables(state: State) -> Iterator[Table]:
    kept: list[Sequence[object]] = []
    for change in (change for change in state["changes"] if change["kept"]):
        kept.append(
            (change["phase"], change["name"], speed_up(change["ratio"], change["interval"]), f"{change['share']:.0%}")
        )
        parts = change["parts"].items() if len(change["parts"]) > 1 else ()
        kept += [("", f"of which {name}", "", f"about {share:.0%}") for name, share in parts]
    title = "Kept" if state["confirmed"] else "Passed its gate, but was not confirmed"
    yield title, ("Phase", "Change", "At its gate", "Share of the gain"), kept
    rejected: list[Sequence[object]] = [
        (change["phase"], change["name"], speed_up(change["ratio"], change["interval"]), change["reason"])
        for change in state["changes"]
        if not change["kept"]
    ]
    refused = ((t["setup"], t["remark"]) for t in state["trials"] if t["role"] == "search" and t["remark"])
    rejected += [("settings", setup, None, remark) for setup, remark in dict.fromkeys(refused)]
    yield "Rejected", ("Phase", "Change", "At its gate", "Why"), rejected
    before, after = state["figures"].values()
    names = before if state["confirmed"] else ()
    rows = [(describe(n)[0], *(format_figure(side.get(n), describe(n)[1]) for side in (before, after))) for n in names]
    yield "Before and after", ("Figure", "Baseline", "Best"), list(rows)


def _commands(state: State) -> list[str]:
    engine = engine_named(state["engine"])
    takes_it = {"serve": engine.serves, "run": engine.runs_offline, "sweep": engine.serves}
    return [f"llmdyno {command} --tuned {state['batch']}" for command, takes in takes_it.items() if takes]


def show_outcome(state: State) -> None:
    for title, headers, rows in _tables(state):
        if rows:
            say(f"\n{title}", style="bold")
            console().print(table(headers, rows))
    say(f"\n{headline(state)}", style="bold")
    say(f"Tuning report: {state['tuning_report']}")
    if state["confirmed"]:
        say(f"Profile: {state['profile']}\nTo use it: {_commands(state)[0]}")
    elif state["unconfirmed"]:
        say(f"To measure it again, give --tuned its file: {state['unconfirmed']['profile']}")


def markdown(state: State, manifest: Manifest) -> str:
    trials = [
        (number, t["role"], t["setup"], figure(state, t["figure"]), t["seconds"], t["remark"])
        for number, t in enumerate(state["trials"], 1)
    ]
    lines = [f"# Tuning {escape(manifest.baseline.model)}", "", escape(headline(state)), ""]
    lines += code_block("\n".join(_commands(state))) if state["confirmed"] else []
    for title, headers, rows in (
        *_tables(state),
        ("Notes", ("Phase", "Note"), state["notes"]),
        ("Plan", ("Item", "Value"), plan_lines(manifest).items()),
        ("Left out", ("Knob or phase", "Why"), manifest.left_out.items()),
        ("Every trial", ("No.", "Role", "Set-up", "Figure", "Seconds", "Remark"), trials),
    ):
        lines += titled_table(title, headers, rows, level=2)
    return "\n".join(lines)
