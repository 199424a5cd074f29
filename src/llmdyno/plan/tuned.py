"""How `--tuned` reaches a job. A profile lies above the workspace's files, and below the flags."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from llmdyno.config.models import ModelEntry
from llmdyno.config.profiles import find_profile
from llmdyno.config.runtimes import RUNTIMES
from llmdyno.config.workspace import Workspace
from llmdyno.errors import InputError, Notice, notice
from llmdyno.hardware.inventory import Slot
from llmdyno.plan.options import LaunchOptions
from llmdyno.worker.engines import engine_named
from llmdyno.worker.engines.flags import UnsupportedSetting


def with_tuned(options: LaunchOptions, name: str | None) -> LaunchOptions:
    if name is None:
        return options
    profile = find_profile(name, Workspace.find().batches)
    if options.engine not in (None, profile.engine):
        raise InputError(f"--tuned: the profile is for {profile.engine}, not {options.engine}.", "Leave out --engine.")
    needs_image = options.runtime and RUNTIMES[options.runtime].always_uses_image
    own_place = not (needs_image or options.image or options.python)
    return replace(
        options,
        tuned=profile,
        engine=profile.engine,
        gpus=options.gpus or ((profile.gpu,) if profile.gpu else ()),
        image=options.image or profile.image,
        python=profile.python if own_place else options.python,
        runtime=options.runtime or (profile.runtime if own_place else None),
        env=profile.env | options.env,
    )


def tuned_models(models: list[ModelEntry], options: LaunchOptions) -> list[ModelEntry]:
    if not (profile := options.tuned):
        return models
    return [
        replace(
            model,
            args=engine_named(profile.engine).without(profile.args, options.args),
            tp=profile.tp,
            revision=profile.revision if model.name == profile.model else model.revision,
        )
        for model in models
    ]


def below_settings(model: ModelEntry, options: LaunchOptions, settings: Mapping[str, Any] | None) -> ModelEntry:
    """What a command sets itself, such as a sweep's axis, must not be undone by the profile's flags."""
    if (profile := options.tuned) and settings:
        with suppress(UnsupportedSetting):  # which the command reports itself
            engine = engine_named(profile.engine)
            return replace(model, args=engine.without(model.args, engine.flags_for(settings)))
    return model


def tuned_warnings(model: ModelEntry, slots: list[Slot], options: LaunchOptions) -> Iterator[Notice]:
    if not (profile := options.tuned):
        return
    pairs = {
        "model": (profile.model, model.name),
        "architecture": (profile.arch, slots[0].gpu.arch),
        "image": (profile.image, options.image),
    }
    if profile.mounts and not options.mounts:
        yield notice("tuned-elsewhere", f"The profile was tuned with --mount {profile.mounts}. Give that again.")
    for what, (tuned, here) in pairs.items():
        if tuned and tuned != here:
            message = f"The profile was tuned for the {what} {tuned}. Its gain is not proven for {here or 'this one'}."
            yield notice("tuned-elsewhere", message)
