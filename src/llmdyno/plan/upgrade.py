"""Brings a stored plan, and the jobs of its journal, from an earlier format to today's."""

from llmdyno.stored import Json


def upgrade_job(job: Json) -> Json:
    """In format 1 a job kept its annotations apart, under `extra`."""
    own = dict(job)
    return own.pop("extra", {}) | own


def upgrade_plan(plan: Json) -> Json:
    state = dict(plan.get("state", {}))
    if "templates" in state:  # of bisect
        state["templates"] = list(map(upgrade_job, state["templates"]))
    if "manifest" in state:  # of tune
        state["manifest"] = state["manifest"] | {"lanes": list(map(upgrade_job, state["manifest"]["lanes"]))}
    return plan | {"jobs": list(map(upgrade_job, plan["jobs"])), "state": state}
