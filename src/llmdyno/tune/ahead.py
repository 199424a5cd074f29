"""What lies ahead: what the budget can resolve, and the command that would confirm a lead."""

import math
import shlex
from collections.abc import Iterator, Sequence

from llmdyno.analysis.forecast import ASSUMED_NOISE, noise_of, resolvable
from llmdyno.analysis.statistics import MAX_LAUNCHES, MIN_LAUNCHES, StoppingRule
from llmdyno.execute.batch import Batch
from llmdyno.tune.budget import MARGIN
from llmdyno.tune.leads import Lead
from llmdyno.tune.space import Variant
from llmdyno.tune.state import INTERRUPTED
from llmdyno.tune.tuner import Tuner
from llmdyno.units import format_duration

_KERNEL_FLAGS = ("--kernel", "--kernel-command", "--kernel-attempts")


def outlook(tuner: Tuner) -> str:
    """Once the baseline has been launched."""
    budget = tuner.budget
    seconds = tuner.cost() / MARGIN
    launches = int(budget.remaining / seconds) * len(tuner.card_groups)
    text = f"A launch takes about {format_duration(seconds)}, so {launches} more fit."
    least_gain = _resolved(tuner, budget.final_pairs)
    resolves = f"{budget.final_pairs} launches a side resolve a gain of about {least_gain:.0%}"
    resolves += f", if launches vary by {_noise(tuner):.0%}."
    if not tuner.can_confirm(Variant()):
        return f"{text} That is too few to confirm a gain: the run will say what looks faster."
    if tuner.has_one_comparison:
        return f"{text} They hold one comparison, whose {resolves}"
    return f"{text} The last comparison's {resolves}"


def confirming_command(tuner: Tuner, lead: Lead, batch: Batch) -> str | None:
    """The same command with enough time. It starts from the lead, and finds the files that were tuned."""
    if tuner.stop_reason == INTERRUPTED:
        return f"llmdyno resume {batch.id}"
    gain = lead.ratio - 1 if lead.ratio else 2 * tuner.options.threshold
    if gain <= tuner.options.threshold or tuner.unreliability(lead.variant) or not batch.plan.command_line:
        return None
    minutes = math.ceil(_seconds_to_confirm(tuner, lead, gain) / 60)
    flags = ["--budget", f"{minutes}m"]
    if lead.ratio and not lead.variant.files:  # so that it searches no further
        flags += ["--target-gain", _half_way(tuner.gain if lead.over != Variant() else 1, gain)]
    phases = _phases_behind(tuner, lead)
    if phases != list(tuner.options.phases):  # another might take the only comparison
        flags += ["--phases", ",".join(phases)]
    needless = () if "kernels" in phases else _KERNEL_FLAGS
    typed = _without(shlex.split(batch.plan.command_line), [*flags[::2], *needless])
    return shlex.join([*typed, *flags])


def _half_way(ratio_of_best: float, gain: float) -> str:
    """From the best so far to the lead, with enough decimals to lie between the two."""
    decimals = max(2, 1 - math.floor(math.log10(gain)))
    return f"{ratio_of_best * (1 + gain / 2):.{decimals}f}x"


def _phases_behind(tuner: Tuner, lead: Lead) -> list[str]:
    had_a_part = {lead.phase, *(change.phase for change in tuner.changes if change.variant)}
    if not had_a_part <= {*tuner.options.phases}:  # an earlier release did not say which one made a file
        return list(tuner.options.phases)
    return [phase for phase in tuner.options.phases if phase in had_a_part]


def _seconds_to_confirm(tuner: Tuner, lead: Lead, gain: float) -> float:
    """The way to the lead again, and two comparisons that are long enough to tell its gain from noise."""
    budget, baseline = tuner.budget, Variant()
    enough = (pairs for pairs in range(MIN_LAUNCHES, MAX_LAUNCHES) if _resolved(tuner, pairs) <= gain)
    comparison = budget.pairs_cost(next(enough, MAX_LAUNCHES), baseline, lead.variant, tuner.best)
    if lead.variant.files:
        return tuner.launcher.spent + 2 * comparison
    first_launches = [*tuner.history.of(baseline)[:2], *tuner.history.of(lead.variant)[:1]]
    return MARGIN * sum(trial.measured.seconds for trial in first_launches) + 2 * comparison


def _resolved(tuner: Tuner, pairs: int) -> float:
    rule = StoppingRule(tuner.options.threshold, pairs, first_look=pairs)
    return resolvable(rule, pairs, _noise(tuner)) or math.inf


def _noise(tuner: Tuner) -> float:
    variants = dict.fromkeys(trial.variant for trial in tuner.history)
    return noise_of(map(tuner.history.scores, variants)) or ASSUMED_NOISE


def _without(words: Sequence[str], flags: Sequence[str]) -> Iterator[str]:
    """Each of these flags takes one value."""
    for word, before in zip(words, ["", *words], strict=False):
        if before not in flags and word.partition("=")[0] not in flags:
            yield word
