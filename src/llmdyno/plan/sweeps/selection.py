"""Which of a config's sweeps run: key globs, InferenceX's filters, and the flags on top."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from llmdyno.config.sweep_file import Entry, Sweep
from llmdyno.errors import InputError, Notice, notice, suggest
from llmdyno.plan.job import Skip
from llmdyno.plan.sweeps.expansion import DEFAULT_CONCURRENCY
from llmdyno.worker.engines import DEFAULT_ENGINE

# On an InferenceX entry these flags choose among its points, as they do in InferenceX. Any other flag overrides.
_CHOOSING = ("model", "seq_len", "tp", "conc")


@dataclass(frozen=True)
class Filters:
    keys: Sequence[str] = ()
    changed: Sequence[str] | None = None  # a changelog's globs
    model_prefix: Sequence[str] = ()
    framework: Sequence[str] = ()
    precision: Sequence[str] = ()
    runner_type: Sequence[str] = ()
    min_conc: int | None = None
    max_conc: int | None = None


@dataclass
class Selection:
    sweeps: list[Sweep] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def matches(entry: Entry, glob: str) -> bool:
    """A sweep's name stands for all of its variants."""
    return any(fnmatchcase(name.lower(), glob.lower()) for name in (entry.key, entry.family) if name)


def select(entries: Sequence[Entry], filters: Filters, flags: Sweep) -> Selection:
    selection = Selection()
    for glob in filters.keys:
        if not any(matches(entry, glob) for entry in entries):
            hint = f"{suggest(glob, (entry.key for entry in entries))} For a model, write --model {glob}."
            raise InputError(f"No key matches '{glob}'.", hint)
    if stale := [glob for glob in filters.changed or () if not any(matches(entry, glob) for entry in entries)]:
        listed = ", ".join(stale[:8]) + (", ..." if len(stale) > 8 else "")
        selection.warnings.append(notice("unknown-keys", f"The changelog names keys that the config lacks: {listed}."))
    for entry in entries:
        if not _wanted(entry, filters):
            continue
        if entry.error:
            raise entry.error
        if entry.reason:
            selection.skipped.append(Skip("", "", entry.reason, entry.key))
        elif sweeps := [kept for sweep in entry.sweeps if (kept := _narrowed(sweep, filters, flags))]:
            selection.sweeps += sweeps
            selection.warnings += [
                notice("entry-in-part", f"{entry.key}: {note}.") for note in dict.fromkeys(entry.notes)
            ]
    if not selection.sweeps and not selection.skipped and filters.changed is None:
        raise InputError("The filters leave no point.", _choices(entries))
    return selection


def _wanted(entry: Entry, filters: Filters) -> bool:
    def has(label: str, wanted: Sequence[str]) -> bool:
        return not wanted or entry.labels.get(label, "").lower() in map(str.lower, wanted)

    return (
        (not filters.keys or any(matches(entry, glob) for glob in filters.keys))
        and (filters.changed is None or any(matches(entry, glob) for glob in filters.changed))
        and (not filters.model_prefix or entry.key.lower().startswith(tuple(map(str.lower, filters.model_prefix))))
        and (not entry.labels or has("framework", filters.framework))
        and has("precision", filters.precision)
        and has("runner", filters.runner_type)
    )


def _narrowed(sweep: Sweep, filters: Filters, flags: Sweep) -> Sweep | None:
    axes = sweep.under(flags).axes
    if sweep.origin:
        for name in _CHOOSING:
            if name in flags.axes and not (name == "conc" and "slo" in flags.options):
                axes[name] = [value for value in sweep.axes.get(name, [1]) if value in flags.axes[name]]
    elif filters.framework:
        axes["engine"] = [engine for engine in axes.get("engine", [DEFAULT_ENGINE]) if engine in filters.framework]
    if filters.min_conc or filters.max_conc:
        low, high = filters.min_conc or 1, filters.max_conc or 2**31
        axes["conc"] = [conc for conc in axes.get("conc", DEFAULT_CONCURRENCY) if low <= conc <= high]
    if "engine" in flags.axes and flags.axes["engine"] != sweep.axes.get("engine", flags.axes["engine"]):
        axes = {name: values for name, values in axes.items() if name != "image" or name in flags.axes}
    return replace(sweep.under(flags), axes=axes) if all(axes.values()) else None


def _choices(entries: Sequence[Entry]) -> str:
    found = {
        flag: sorted({entry.labels[label] for entry in entries if label in entry.labels})
        for label, flag in (("framework", "--framework"), ("precision", "--precision"), ("runner", "--runner-type"))
    }
    listed = "; ".join(f"{flag} {', '.join(values)}" for flag, values in found.items() if values)
    return f"The config has: {listed}." if listed else "Loosen them."
