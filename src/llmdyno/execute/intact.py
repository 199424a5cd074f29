"""Holds a stored result to the journal. A file that reads well may still be another run's, or an older copy."""

from llmdyno.execute.journal import Record
from llmdyno.metrics import number
from llmdyno.results.result import Launch, Result


def agrees_with_journal(result: Result, point_id: str, status: str, records: list[Record]) -> bool:
    """For a finished run. It may hold more than the journal does, since that can be damaged too."""
    if result.status != status:
        return False
    for record in records:
        if point_id in record.asked and not any(_stands_for(launch, record, point_id) for launch in result.launches):
            return False
    return not result.is_ok or _has_its_medians(result)


def _stands_for(launch: Launch, record: Record, point_id: str) -> bool:
    if launch.index != record.index:
        return False
    report = record.points.get(point_id)
    if report is None:
        return True
    for name, figure in report.metrics.items():
        if number(figure) is not None and launch.metrics.get(name) != figure:
            return False
    return True


def _has_its_medians(result: Result) -> bool:
    """Releases differ in which launches they count, so any figure within the launches' range will do."""
    launches = result.timed_launches()
    for name in {name for launch in launches if launch.status == "ok" for name in launch.metrics}:
        if not result.tally(name).figures:
            continue
        figures = [number(launch.metrics.get(name)) for launch in launches]
        known = [figure for figure in figures if figure is not None]
        median = result.figure(name)
        if median is None or not min(known) <= median <= max(known):
            return False
    return True
