"""A tuning run for people: its plan before it starts, and its outcome in the terminal and as Markdown."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from llmdyno.analysis.statistics import Interval
from llmdyno.metrics import describe, format_figure
from llmdyno.plan.job import Job
from llmdyno.report.answers import answer as answers
from llmdyno.report.console import console, say, say_beside, table, warn
from llmdyno.report.markup import code_block, escape, titled_table
from llmdyno.tune.budget import least_launches_in_a_row
from llmdyno.tune.manifest import Manifest
from llmdyno.tune.measurements import BASELINE, CONFIRMATION, SEARCH
from llmdyno.tune.state import INTERRUPTED, TuneState, Unconfirmed
from llmdyno.tune.work import describe_work
from llmdyno.units import format_duration
from llmdyno.worker.engines import engine_named

NO_SCORE = "The evaluation's last line holds no score, so only its exit code judges quality."
MOST_DECIMALS = 12
LEAST_LAUNCHES = least_launches_in_a_row(card_groups=1)

Row = Sequence[object]


class Table(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Row]


def unmeasured_text(state: TuneState) -> str:
    return f"Quality is unmeasured: {state.quality.unmeasured}. Check the profile with real weights and --quality."


def role_name(role: str) -> str:
    return "confirmation" if role == CONFIRMATION else role


def cards_of(job: Job) -> str:
    return " + ".join(gpu.name for gpu in job.gpus)


# The plan


def plan_lines(manifest: Manifest) -> dict[str, str]:
    options, job = manifest.options, manifest.baseline
    goal = f"{'more' if options.higher_is_better else 'less'} {options.metric}"
    if options.target:
        goal += f", until it is {options.target:.0%} better"
    limits = " ".join(f"{name}:{most:g}" for name, most in options.limits.items())
    if limits:
        limits += f" ms, for {options.limits_share:.0%} of the requests"
    judge = (
        f"by {options.eval_command}" if options.eval_command else "by the divergence from the baseline's predictions"
    )
    if job.has_random_weights and not options.eval_command:
        judge = "not checked, unless these random weights prefer some tokens to others"
    kernels = [kernel.name for kernel in options.candidates]
    if options.kernel_command:
        kernels.append(options.kernel_command)
    lines = {
        "model": f"{job.model}, under {job.engine}, in {job.image or job.python or f'the {job.runtime} runtime'}",
        "cards": ", ".join(map(cards_of, manifest.card_groups)),
        "baseline": shlex.join(job.args) or "the engine's defaults",
        "load": describe_work(job.points[0], manifest.as_typed.prompts),
        "goal": goal,
        "limits": limits,
        "budget": f"{format_duration(options.budget_s)}, with the last comparison",
        "launches": _launches_text(manifest),
        "phases": ", ".join(options.phases),
        "keeps": f"what is over {options.threshold * 100:g}% faster in fresh interleaved launches",
        "quality": judge,
        "starts from": "; ".join(map(str, manifest.known)),
        "kernels": ", ".join(kernels),
    }
    return {name: text for name, text in lines.items() if text}


def _launches_text(manifest: Manifest) -> str:
    needed = f"allow at least {LEAST_LAUNCHES} for a confirmed gain"
    if not manifest.launch_s:
        return f"{needed}; the first two will show how many fit"
    held = int(manifest.options.budget_s / manifest.launch_s) * len(manifest.card_groups)
    return f"about {held} fit, at {format_duration(manifest.launch_s)} each by earlier runs; {needed}"


def show_plan(manifest: Manifest) -> None:
    for name, text in plan_lines(manifest).items():
        say_beside(f"{name:<12}", text)
    rows = [(knob.name, ", ".join(knob.choices)) for knob in manifest.knobs]
    rows += [(name, f"(left out: {why})") for name, why in manifest.left_out.items()]
    say()
    if rows:
        console().print(table(("Knob", "Values to try"), rows))
    say()


# The outcome, in words


def speed_up(ratio: float | None, interval: Interval | None) -> str | None:
    if ratio is None:
        return None
    if interval is None:
        return f"{ratio:.2f}x"
    return f"{ratio:.2f}x ({interval[0]:.2f} to {interval[1]:.2f})"


def headline(state: TuneState) -> str:
    sentences = [state.problem] if state.problem else [_answer(state), *_share_of_limit(state), *_caveats(state)]
    used = f"{format_duration(state.spent_s)} of {format_duration(state.budget_s)}"
    sentences.append(f"The run stopped ({state.stop_reason}) after {len(state.trials)} trials, in {used}.")
    return " ".join(sentences)


def _answer(state: TuneState) -> str:
    unit = describe(state.metric)[1]
    if state.baseline is None:
        return "The baseline has not been measured yet."
    if not (state.confirmed and state.final and state.baseline and state.best):
        what = "confirmed" if state.unconfirmed else "found"
        if state.stop_reason == INTERRUPTED:
            what += " so far"
        return f"No gain {what}: the baseline stays, at {format_figure(state.baseline, unit)}."
    before, after = _figures_that_give_their_ratio(state.baseline, state.best)
    gain = f"{speed_up(state.ratio, state.interval)}, from {before} {unit} to {after} {unit}"
    launches = min(state.final.launches)
    if state.first_launches_counted:
        reused = f"{state.first_launches_counted} of the baseline's from the run's start"
        return f"Confirmed: {gain}, by {launches} launches a side, {reused}."
    return f"Confirmed: {gain}, by {launches} fresh launches a side."


def _share_of_limit(state: TuneState) -> Iterator[str]:
    figures = state.figures.best if state.confirmed else state.figures.baseline
    if "share_of_limit" in figures:
        yield f"That is {figures['share_of_limit']:.0%} of the card's limit."


def _figures_that_give_their_ratio(one: float, other: float) -> tuple[str, str]:
    """With as many decimals as a reader needs, to come to the same speed-up as `speed_up` shows."""
    low, high = sorted((one, other))
    for decimals in range(0 if low >= 1000 else 1, MOST_DECIMALS):
        shown_low, shown_high = round(low, decimals), round(high, decimals)
        if shown_low and round(shown_high / shown_low, 2) == round(high / low, 2):
            break
    return f"{one:,.{decimals}f}", f"{other:,.{decimals}f}"


def _lead_text(state: TuneState, lead: Unconfirmed) -> str:
    if lead.ratio is None:
        return f"Unconfirmed: {lead.setup} is ready, but {lead.reason}."
    over = "that" if state.confirmed else "the baseline"
    launches = "1 launch" if lead.launches == 1 else f"{lead.launches} launches"
    if lead.is_refuted:
        return f"{lead.setup} looked faster at first, but had {lead.ratio:.2f}x the speed in {launches}; {lead.reason}."
    return f"Unconfirmed: {lead.setup} looked {lead.ratio:.2f}x as fast as {over} in {launches}, but {lead.reason}."


def _caveats(state: TuneState) -> Iterator[str]:
    if state.warnings:
        yield f"Its launches carry warnings that put this in doubt: {', '.join(state.warning_codes)}."
    if state.unconfirmed:
        yield _lead_text(state, state.unconfirmed)
    yield from state.launches_left_out
    failed = [trial for trial in state.trials if trial.role in (SEARCH, CONFIRMATION) and trial.cause]
    if failed and not state.confirmed:
        yield f"{len(failed)} of the trials gave no figure."
    tried_nothing = not state.unconfirmed and all(trial.role == BASELINE for trial in state.trials)
    if state.stop_reason == "budget" and tried_nothing:
        yield f"The budget is too short to try anything: allow at least {LEAST_LAUNCHES} launches."
    if state.limits_met is False:
        yield "It misses the latency limits."
        if state.within_limits:
            yield f"A trial of {state.within_limits} met them."
    if state.quality.by_exit_code_alone:
        yield NO_SCORE
    if state.quality.unmeasured:
        yield unmeasured_text(state)
    for card, cause in state.dropped_cards.items():
        yield f"{card} was left out, since the baseline fails on it ({cause})."


# The outcome, in tables


def _kept(state: TuneState) -> Table:
    rows: list[Row] = []
    for change in state.changes:
        if not change.kept:
            continue
        rows.append((change.phase, change.name, speed_up(change.ratio, change.interval), f"{change.share:.0%}"))
        if len(change.parts) > 1:
            rows += [("", f"of which {name}", "", f"about {share:.0%}") for name, share in change.parts.items()]
    title = "Kept" if state.confirmed else "Looked faster, but no last comparison has confirmed it"
    return Table(title, ("Phase", "Change", "Speed-up", "Share of the gain"), rows)


def _rejected(state: TuneState) -> Table:
    rows: list[Row] = []
    lead = state.unconfirmed
    for change in state.changes:
        is_the_lead = lead and lead.command and change.name == lead.setup  # of which the headline tells
        if not (change.kept or is_the_lead):
            rows.append((change.phase, change.name, speed_up(change.ratio, change.interval), change.reason))
    named = {(change.name, change.reason) for change in state.changes}
    for trial in state.trials:
        if trial.role == SEARCH and trial.remark and (trial.setup, trial.remark) not in named:
            named.add((trial.setup, trial.remark))
            rows.append(("settings", trial.setup, None, trial.remark))
    return Table("Rejected", ("Phase", "Change", "Speed-up", "Why"), rows)


def _before_and_after(state: TuneState) -> Table:
    rows: list[Row] = []
    if state.confirmed:
        for metric, before in state.figures.baseline.items():
            label, unit = describe(metric)
            rows.append((label, format_figure(before, unit), format_figure(state.figures.best.get(metric), unit)))
    return Table("Before and after", ("Figure", "Baseline", "Best"), rows)


def _every_trial(state: TuneState) -> Table:
    unit = describe(state.metric)[1]
    rows: list[Row] = []
    for number, trial in enumerate(state.trials, 1):
        figure = format_figure(trial.figure, unit)
        rows.append((number, role_name(trial.role), trial.setup, figure, trial.seconds, trial.remark))
    return Table("Every trial", ("No.", "Role", "Set-up", "Figure", "Seconds", "Remark"), rows)


def _commands(state: TuneState) -> list[str]:
    engine = engine_named(state.engine)
    takes_it = {"serve": engine.serves, "run": engine.runs_offline, "sweep": engine.serves}
    return [f"llmdyno {command} --tuned {state.batch}" for command, takes in takes_it.items() if takes]


def outcome_answer(state: TuneState) -> answers.Answer:
    """For the head of a report."""
    topic = f"Tuning of {state.model}"
    if state.stop_reason is None:
        return answers.Answer(topic, "The search has not ended, so no gain is confirmed.", "warn")
    sentence = state.problem or _answer(state)
    commands = _commands(state)[:1] if state.confirmed else []
    if state.unconfirmed and state.unconfirmed.command:
        commands.append(state.unconfirmed.command)
    return answers.Answer(
        topic=topic,
        sentence=sentence,
        tone="bad" if state.problem else "good" if state.confirmed else "plain",
        details=[headline(state).removeprefix(sentence).strip()],
        tables=[answers.Table.of(*table) for table in (_kept(state), _before_and_after(state), _rejected(state))],
        doubts=state.warnings,
        commands=commands,
    )


def show_outcome(state: TuneState) -> None:
    for title, headers, rows in (_kept(state), _rejected(state), _before_and_after(state)):
        if rows:
            say(f"\n{title}", style="bold")
            console().print(table(headers, rows))
    say(f"\n{headline(state)}", style="bold")
    warn(state.warnings)
    say(f"Tuning report: {state.tuning_report}")
    if state.confirmed:
        say(f"Profile: {state.profile}\nTo use it: {_commands(state)[0]}")
    if state.unconfirmed and not state.unconfirmed.is_refuted:
        say(f"The unconfirmed set-up, which --tuned takes too: {state.unconfirmed.profile}")
    if state.unconfirmed and state.unconfirmed.command:
        say(f"To confirm it: {state.unconfirmed.command}")


def markdown(state: TuneState, manifest: Manifest) -> str:
    lines = [f"# Tuning {escape(manifest.baseline.model)}", "", escape(headline(state)), ""]
    if state.confirmed:
        lines += code_block("\n".join(_commands(state)))
    if state.unconfirmed and state.unconfirmed.command:
        lines += [f"To confirm {escape(state.unconfirmed.setup)}:", "", *code_block(state.unconfirmed.command)]
    plan = plan_lines(manifest)
    if state.quality.unmeasured:
        plan["quality"] = "not checked"
    warnings = [(warning["code"], warning["message"]) for warning in state.warnings]
    notes = [*state.notes, *((warning["code"], warning["message"]) for warning in state.other_warnings)]
    tables: Iterable[Table] = (
        Table("Warnings", ("Code", "Warning"), warnings),
        _kept(state),
        _rejected(state),
        _before_and_after(state),
        Table("Notes", ("About", "Note"), notes),
        Table("Plan", ("Item", "Value"), list(plan.items())),
        Table("Left out", ("Knob or phase", "Why"), list(manifest.left_out.items())),
        _every_trial(state),
    )
    for title, headers, rows in tables:
        lines += titled_table(title, headers, rows, level=2)
    return "\n".join(lines)
