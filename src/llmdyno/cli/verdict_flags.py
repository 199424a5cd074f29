"""The flags that say how a verdict is reached, and what work `compare` and `bisect` measure."""

from typing import TYPE_CHECKING, Annotated

from llmdyno.cli.launch_flags import choice, flag, seconds, with_flags
from llmdyno.cli.work_flags import with_length_flags, with_work_flags
from llmdyno.errors import InputError

if TYPE_CHECKING:
    from llmdyno.analysis.comparison import Method
    from llmdyno.commands.setups import Work
    from llmdyno.commands.workloads import WorkChoice
    from llmdyno.plan.offline import Length

_SHORT_NAMES = {"throughput": None, "ttft": "median_ttft_ms", "tpot": "median_tpot_ms", "itl": "median_itl_ms"}
_SHORT_NAMES |= {"e2el": "median_e2el_ms", "energy": "joules_per_output_token"}


def _threshold(text: str) -> float:
    """A bare 3 could mean 3% or 300%, and a bare 0.5 half or 0.5%, so only a small fraction may lack its sign."""
    bare = text.strip().removesuffix("%")
    try:
        value = float(bare) / (100 if bare != text.strip() else 1)
    except ValueError:
        value = -1
    if not 0 <= value < (0.5 if bare == text.strip() else 1):
        raise InputError(f"--threshold: '{text}' is not a clear share below 100%.", "Write a form such as 3% or 0.03.")
    return value


def verdict_flags(
    metric: Annotated[
        str | None, flag("--metric", "NAME", "throughput (the default), ttft, tpot, energy, or any metric's name.")
    ] = None,
    better: Annotated[str | None, flag("--better", "WAY", "higher or lower, for a metric of your own.")] = None,
    threshold: Annotated[
        str | None, flag("--threshold", "SHARE", "The least change that counts. [default: 3%]")
    ] = None,
    max_launches: Annotated[
        int | None, flag("--max-launches", "N", "The most launches of a set-up. [default: 20]", min=3, max=200)
    ] = None,
    budget: Annotated[str | None, flag("--budget", "TIME", "Start no launch that would end after this long.")] = None,
    any_output: Annotated[bool, flag("--no-output-check", None, "Do not check that the outputs make sense.")] = False,
) -> "Method":
    from llmdyno.analysis.comparison import Criteria, Method
    from llmdyno.analysis.statistics import MAX_LAUNCHES, THRESHOLD
    from llmdyno.metrics import higher_is_better

    name, way = _SHORT_NAMES.get((metric or "").lower(), metric), choice(better, ("higher", "lower"), "--better")
    if name:
        higher_is_better(name, way)
    elif way:
        raise InputError("--better describes the metric that --metric names.", "Add --metric.")
    criteria = Criteria(name, way, THRESHOLD if threshold is None else _threshold(threshold), not any_output)
    return Method(criteria, max_launches or MAX_LAUNCHES, budget_s=seconds(budget, "--budget"))


@with_work_flags
@with_length_flags
def measured_work(
    *,
    length: "Length",
    work: "WorkChoice",
    conc: Annotated[
        int | None, flag("--conc --concurrency", "C", "Measure a server under this many streams.", min=1)
    ] = None,
    isl: Annotated[str | None, flag("--isl", "N", "With --conc: input tokens. [default: 1024]")] = None,
    osl: Annotated[str | None, flag("--osl", "N", "With --conc: output tokens. [default: 1024]")] = None,
    requests: Annotated[
        int | None, flag("--requests", "N", "With --conc: timed requests. [default: 10 a stream]", min=1)
    ] = None,
) -> "Work":
    from llmdyno.commands.setups import Work
    from llmdyno.config.sweep_values import from_flag, spell_lengths, tokens

    if conc is None and (isl or osl or requests):
        raise InputError("--isl, --osl and --requests shape a server's load.", "Add --conc.")
    lengths = [from_flag(name, tokens, "1k" if text is None else text) for name, text in (("isl", isl), ("osl", osl))]
    load = {"conc": conc, "requests": requests, "seq_len": (isl or osl) and spell_lengths(*lengths)}
    return Work(length, work, {name: str(value) for name, value in load.items() if value})


with_verdict_flags = with_flags("method", verdict_flags)
with_measured_work = with_flags("measured", measured_work)
