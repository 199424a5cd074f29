"""The phase that searches the engine's settings."""

from dataclasses import replace
from functools import partial

from llmdyno.tune.confirming import confirm
from llmdyno.tune.history import HOST_CAUSES, Trial
from llmdyno.tune.leads import NO_TIME_TO_CONFIRM
from llmdyno.tune.measurements import SEARCH, TrialSpec
from llmdyno.tune.search.proposals import Searcher
from llmdyno.tune.space import Variant
from llmdyno.tune.tuner import Tuner
from llmdyno.tune.turns import Unfinished

WEAK = 0.75  # of the best score; a first wave of requests is a rough measure
LARGE_GAIN = 1.5
COLD = 1.5  # times a launch of the best so far
SHEDDING_TRIALS = 2
MOST_LAUNCHES_OF_A_PART = 3
LIMIT_PENALTY = 0.9  # steers the search away from variants that miss the latency limits


def tune_settings(tuner: Tuner, search: Searcher) -> Unfinished | None:
    return _Loop(tuner, search).run()


class _Loop:
    """The search knows settings alone. What other phases kept is added to each variant before it is launched."""

    def __init__(self, tuner: Tuner, search: Searcher) -> None:
        self.tuner, self.search = tuner, search
        self._trials_told = 0

    def run(self) -> Unfinished | None:
        self._tell_search()
        could_go_on = self._search()
        self._shed_from_the_best()
        self._note_lead()
        return Unfinished(partial(self._go_on, self.tuner.best)) if could_go_on else None

    def _go_on(self, best_before: Variant) -> Unfinished | None:
        """A file that was kept meanwhile may help some settings and not others, so the scores so far do not hold."""
        if self.tuner.best == best_before:
            return self.run()
        return tune_settings(self.tuner, self.search.without_scores())

    def _search(self) -> bool:
        """Whether a larger share of the budget would let it go on."""
        tuner = self.tuner
        while not (tuner.reaches_target(tuner.gain) or tuner.is_over):
            self._explore()
            self._try_without_idle_settings()
            leader = self._lean(self._leader())
            if not self._is_gain(leader):
                return tuner.short_of_time
            kept = self._confirm(leader)
            if not kept and tuner.changes[-1].reason == NO_TIME_TO_CONFIRM:
                return False
            if not kept:
                self.search.bar(leader)
            self._tell_search()  # a confirmation's launches may inform the search, though never the other way round
            was_too_small = not kept and tuner.changes[-1].comparison is not None
            if was_too_small and not (tuner.budget.is_last_phase or tuner.affords(0)):
                return True  # the next in line looks smaller still, and is not worth the other phases' time
        return False

    def _explore(self) -> None:
        while not self._is_due_a_confirmation():
            seconds = self._time_for_a_trial(self._leader())
            if not seconds:
                return
            variants = self._warm_up(seconds) or self.search.ask(len(self.tuner.card_groups))
            if not variants:
                return
            self.tuner.measure(self._specs(variants), seconds)
            self._tell_search()

    def _try_without_idle_settings(self) -> None:
        """A setting that does nothing alone may be what another one needs, so a launch has to show it."""
        tuner = self.tuner
        for _ in range(SHEDDING_TRIALS):
            winner = self._likely_winner()
            leaner, candidate = self._part_to_try(winner), self._with_files(winner)
            seconds = tuner.unreserved() if candidate == tuner.best else tuner.spare(candidate)
            is_settled = candidate == tuner.best and not tuner.can_shed
            if leaner is None or is_settled or seconds < tuner.cost(candidate):
                return
            [spec] = self._specs([leaner])
            tuner.measure([replace(spec, evaluate=tuner.quality.evaluated)], seconds)
            self._tell_search()

    def _likely_winner(self) -> Variant:
        leader = self._lean(self._leader())
        return leader if self._is_gain(leader) else _settings(self.tuner.best)

    def _part_to_try(self, winner: Variant) -> Variant | None:
        """One that was launched before may have been unlucky, while the winner was chosen for its luck."""
        leaner = self.search.leaner(winner)
        launches = len(self.tuner.history.of(self._with_files(leaner)))
        return leaner if leaner.choices and leaner != winner and launches < MOST_LAUNCHES_OF_A_PART else None

    def _shed_from_the_best(self) -> None:
        """It may have been kept before the search could tell its settings apart."""
        tuner = self.tuner
        lean = self._with_files(self.search.lean(_settings(tuner.best)))
        was_judged = not tuner.quality.evaluated or any(trial.spec.evaluate for trial in tuner.history.whole(lean))
        if lean.choices and lean != tuner.best and was_judged and tuner.can_shed:
            tuner.shed(lean)

    def _lean(self, leader: Variant) -> Variant:
        lean = self.search.lean(leader)
        return lean if self._is_gain(lean) and self.tuner.can_confirm(self._with_files(lean)) else leader

    def _confirm(self, leader: Variant) -> bool:
        effects = self.search.effects(leader, _settings(self.tuner.best))
        if not confirm(self.tuner, str(leader), self._with_files(leader)):
            return False
        labels = dict(leader.choices)
        for knob, effect in effects.items():
            self.tuner.changes[-1].parts[f"{knob}={labels.get(knob, 'as before')}"] = effect
        return True

    def _leader(self) -> Variant:
        """The best of the gains that there is time to confirm; with none, the best."""
        ranking = self.search.ranking()
        for variant in ranking:
            if not self._is_gain(variant):
                break
            if self.tuner.can_confirm(self._with_files(variant)):
                return variant
        return ranking[0]

    def _predicted_ratio(self, variant: Variant) -> float:
        return self.search.predict(variant) / self.search.predict(_settings(self.tuner.best))

    def _is_gain(self, variant: Variant) -> bool:
        return self._predicted_ratio(variant) > 1 + self.tuner.options.threshold

    def _is_due_a_confirmation(self) -> bool:
        """Most gains wait for the search's end. A large one is secured early, in case that last confirmation fails."""
        tuner, leader = self.tuner, self._leader()
        ratio = self._predicted_ratio(leader)
        is_large = ratio >= LARGE_GAIN and self.search.has_tried_each_knob
        is_worth_securing = is_large and tuner.budget.holds_two_comparisons(self._with_files(leader), tuner.best)
        if not (is_worth_securing or tuner.reaches_target(tuner.gain * ratio)):
            return False
        return self._is_gain(leader) and tuner.can_confirm(self._with_files(leader))

    def _time_for_a_trial(self, leader: Variant) -> float | None:
        tuner, candidate = self.tuner, self._with_files(leader)
        has_a_lead = self._is_gain(leader) and tuner.can_confirm(candidate)
        has_nothing_to_save_for = not has_a_lead and tuner.best == Variant()
        trials = SHEDDING_TRIALS + 1 if has_a_lead and self._part_to_try(self._lean(leader)) else 1
        if tuner.affords(trials * tuner.cost(candidate), candidate):
            is_all_or_nothing = has_nothing_to_save_for and tuner.has_one_comparison
            return tuner.budget.remaining if is_all_or_nothing else tuner.spare(candidate)
        if not tuner.can_confirm(candidate) and tuner.affords(tuner.cost()):  # it may have been slow from compiling
            return tuner.spare()
        # A gain that is found now may be too late for its confirmation, but it is still worth telling.
        is_first = all(trial.role != SEARCH for trial in tuner.history)
        seconds = tuner.budget.remaining if has_nothing_to_save_for else tuner.unreserved()
        if (is_first or (has_nothing_to_save_for and tuner.budget.is_last_phase)) and seconds >= tuner.cost():
            return seconds
        return None

    def _warm_up(self, seconds: float) -> list[Variant]:
        """A first launch fills the compile caches. If its time makes the best look too costly, a second one decides."""
        best = self.search.ranking()[0]
        launches = sum(_settings(trial.variant) == best for trial in self.tuner.history)
        cost = self.tuner.cost(self._with_files(best))
        if launches == 1 and COLD * self.tuner.cost() < cost <= seconds:
            return [best]
        return []

    def _specs(self, variants: list[Variant]) -> list[TrialSpec]:
        """The user's evaluation runs until each value has passed it once, so that no lossy one can lead the search."""
        tuner = self.tuner
        floor = WEAK * self.search.predict(self.search.ranking()[0])
        passed = self._values_that_passed()
        specs = []
        for card_group, settings in zip(tuner.card_groups, variants, strict=False):
            variant = self._with_files(settings)
            spec = TrialSpec(
                variant,
                SEARCH,
                card_group,
                floor=None if tuner.history.scores(variant) else floor,
                evaluate=tuner.quality.evaluated and not passed.issuperset(variant.choices),
            )
            specs.append(spec)
        return specs

    def _values_that_passed(self) -> set[tuple[str, str]]:
        passed: set[tuple[str, str]] = set()
        for trial in self.tuner.history:
            if trial.spec.evaluate and trial.is_whole and not self.tuner.objection(trial):
                passed.update(trial.variant.choices)
        return passed

    def _tell_search(self) -> None:
        trials = self.tuner.history.trials
        for trial in trials[self._trials_told :]:
            if trial.variant.files == self.tuner.best.files and trial.measured.failure not in HOST_CAUSES:
                self._tell(trial)
        self._trials_told = len(trials)
        self._note_lead()

    def _note_lead(self) -> None:
        """For a run that ends here, by Ctrl-C or for lack of time."""
        tuner, lean = self.tuner, self.search.lean(self.search.ranking()[0])
        lead = tuner.lead_by_all_launches(self._with_files(lean), tuner.best)
        is_ahead = lead.ratio and lead.ratio > 1 and self._is_gain(lean)
        tuner.leads.of_search = lead if is_ahead else None

    def _tell(self, trial: Trial) -> None:
        tuner, measured, card_group = self.tuner, trial.measured, trial.spec.card_group
        settings = _settings(trial.variant)
        if trial.variant != tuner.best and (tuner.objection(trial) or self._is_at_fault(trial)):
            self.search.tell(settings, None)
        elif measured.score and measured.over_limit:
            penalised = measured.score * LIMIT_PENALTY / (1 + measured.over_limit)
            self.search.tell(settings, penalised, card_group, eligible=False)
        elif measured.score:
            self.search.tell(settings, measured.score, card_group, eligible=not measured.ended_early)

    def _is_at_fault(self, trial: Trial) -> bool:
        """The figure of a variant that sheds load or does less work would mislead the search."""
        return trial.variant != Variant() and self.tuner.fault(trial.variant) is not None

    def _with_files(self, settings: Variant) -> Variant:
        return replace(settings, files=self.tuner.best.files)


def _settings(variant: Variant) -> Variant:
    return replace(variant, files=())
