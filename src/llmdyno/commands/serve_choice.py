"""Chooses the cards, TP, engine and attention backend of an endpoint."""

from dataclasses import replace

import msgspec

from llmdyno.config.env import Value
from llmdyno.config.models import ModelEntry
from llmdyno.errors import HostError
from llmdyno.execute.runtimes import Runtimes, plan_folders
from llmdyno.files import safe_name
from llmdyno.fit.advice import TP_SIZES
from llmdyno.hardware.inventory import Slot
from llmdyno.orchestrator.fit_jobs import Fitter
from llmdyno.plan.job import Job, Skip
from llmdyno.plan.job_fit import effective_settings
from llmdyno.plan.job_recipe import with_notes, with_setting
from llmdyno.plan.recipes import choose_variant
from llmdyno.plan.serve import Candidate, Shape, backend_by_rules, best_by_rules, measured_shapes
from llmdyno.plan.setup import make_job, place, weights_key
from llmdyno.results.store import scan_runs


class Chooser:
    """`tp` and `backend` are the user's, and None where they leave the choice to us."""

    def __init__(self, fitter: Fitter, model: ModelEntry, tp: int | None, backend: str | None) -> None:
        self.fitter, self.facts, self.options = fitter, fitter.facts, fitter.options
        self.model, self.tp, self.backend = model, tp, backend
        self.described = fitter.model(self.facts.weights.get(weights_key(model, self.options)))
        self.engine = self.options.engine or model.engine or self.facts.workspace.settings.engine
        self.runtimes = Runtimes(plan_folders(self.facts))
        self.skipped: list[Skip] = []

    def choose(self) -> Job:
        # A tuned profile is a measured choice already.
        return (None if self.options.tuned else self._by_measurements()) or self._by_rules()

    def _by_measurements(self) -> Job | None:
        folder = self.facts.model_folders.get((self.model.name, self.model.ordinal)) or safe_name(self.model.name)
        folders = {self.facts.workspace.logs / slot.gpu.folder / folder for slot in self.facts.slots}
        results = [run.raw for path in sorted(folders) for run in scan_runs(path)[0]]
        for measured in measured_shapes(result for result in results if self._allows(result)):
            shape = measured.shape
            slots = [slot for slot in self.facts.slots if (slot.gpu.product or slot.gpu.name) == shape.card]
            free = [candidate for candidate in self._candidates(slots, shape) if not candidate.busy]
            if free and self.backend in (None, shape.backend) and self.tp in (None, shape.tp):
                return self._explain(best_by_rules(free).job, "measurements", measured.reason)
        return None

    def _allows(self, result: dict[str, object]) -> bool:
        return result["model"] == self.model.name and self.engine in (None, result.get("engine"))

    def _by_rules(self) -> Job:
        self.skipped, candidates = [], []
        known = bool(self.described and self.described.weights_source)
        recipe = self.fitter.recipe(self.model.name)
        for tp in [self.tp] if self.tp else TP_SIZES if known or recipe else [1]:
            if tp == (self.tp or 1) or tp <= sum(slot.gpu.vendor != "cpu" for slot in self.facts.slots):
                candidates += self._candidates(self.facts.slots, Shape("", tp, self.engine or "vllm", self.backend))
        if not candidates:
            reasons = dict.fromkeys(f"\n  {skip.gpu}: {skip.reason}" for skip in self.skipped)
            hint = f"'llmdyno fit {self.model.name}' says what would fit."
            raise HostError(f"{self.model.name} cannot be served here.{''.join(reasons)}", hint)
        usual = recipe and recipe.variants[choose_variant(recipe, self.model.name, self.fitter.choices.variant)].tp
        # A recipe's TP was chosen for larger cards, so it is a least, and only where there are that many.
        best = best_by_rules([c for c in candidates if len(c.job.gpus) >= (usual or 1) and not c.busy] or candidates)
        job = best.job
        open_choice = (
            job.engine == "vllm" and not self.options.tuned and "attention_backend" not in effective_settings(job)
        )
        if open_choice and (backend := backend_by_rules(self.described, best.device)):
            job = with_setting(job, "attention_backend", backend, f"the rule for {best.device.target.arch}")
        if self.options.tuned:
            return self._explain(job, "measurements", "it is the tuned profile's set-up")
        why = "the fewest cards that hold it, and of those the fastest" if known else "its size is not known"
        why += "; its cards are in use, so it will wait" if best.busy else ""
        return self._explain(job, "rules", f"no stored measurement applies ('llmdyno sweep' makes some); {why}")

    def _candidates(self, slots: list[Slot], shape: Shape) -> list[Candidate]:
        def held(slot: Slot) -> bool:
            return slot.gpu.key in holders[slot.gpu.host]

        holders = {host: self.runtimes.site(host).holders() for host in {slot.gpu.host for slot in slots}}
        env = {name: Value(value, "as measured") for name, value in shape.env} | self.model.env
        model, options = replace(self.model, tp=shape.tp, env=env), replace(self.options, engine=shape.engine)
        # An endpoint keeps the engine's own prefix caching.
        settings: dict[str, object] = {"prefix_caching": None, "attention_backend": shape.backend}
        settings |= {"embedding": True} if self.described and self.described.is_encoder else {}
        self.skipped += [Skip(slot.gpu.name, model.name, slot.missing) for slot in slots if slot.missing]
        found = []
        for group in place(model, sorted((slot for slot in slots if not slot.missing), key=held), shape.tp):
            job = group if isinstance(group, Skip) else make_job(self.facts, model, group, options, "serve", settings)
            job = self.fitter.fit(job) if isinstance(job, Job) else job
            if isinstance(job, Job) and not isinstance(group, Skip):
                found.append(Candidate(job, self.fitter.device(job), any(map(held, group))))
            elif isinstance(job, Skip) and (shape.tp == (self.tp or 1) or not isinstance(group, Skip)):
                self.skipped.append(job)
        return found

    @staticmethod
    def _explain(job: Job, basis: str, reason: str) -> Job:
        settings = effective_settings(job)
        backend = settings.get("attention_backend")
        chosen = {"gpus": [gpu.name for gpu in job.gpus], "tp": int(settings["tp"]), "engine": job.engine}
        choice = chosen | {"attention_backend": backend, "basis": basis, "reason": reason}
        what = f"{' + '.join(gpu.name for gpu in job.gpus)}, TP {chosen['tp']}, {job.engine}"
        note = f"Chosen by {basis}: {what}, attention {backend or 'as the engine picks'}. Why: {reason}."
        return with_notes(msgspec.structs.replace(job, choice=choice), note)
