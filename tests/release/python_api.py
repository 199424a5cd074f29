"""The public Python names at work. `load_runs` is asked about each stored workspace too."""

import inspect
import json

import llmdyno
from tests.release import stand_ins
from tests.release.sandbox import Sandbox

FUNCTIONS = ("analyze", "compare_samples", "load_runs")
TABLES = (
    *("kernels", "copies", "categories", "operators", "cpu_operators", "phases", "phase_kernels"),
    *("roofline", "gaps", "ranks", "libraries", "findings"),
)
ROOFS = {"bandwidth": 4.0e12, "flops": {"bf16": 7.1e14}}


def answers(root):
    sandbox = Sandbox(root)
    stand_ins.furnish(sandbox)
    with sandbox.entered():
        found = {
            "signatures": signatures(),
            "compare_samples": comparisons(),
            "analyze": [analysis("graph.json.gz"), analysis("square.json.gz", roofs=ROOFS)],
            "load_runs of nothing": dict.fromkeys(llmdyno.load_runs().columns, True),
        }
    return json.loads(sandbox.blank_out(json.dumps(found)))


def signatures():
    return {name: _parameters(getattr(llmdyno, name)) for name in FUNCTIONS}


def _parameters(function):
    parameters = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        parameters[parameter.name] = {"default": repr(parameter.default)}
        if parameter.kind != parameter.KEYWORD_ONLY:
            parameters[parameter.name] |= {"position": position, "kind": parameter.kind.name}
    return parameters


def comparisons():
    steady, lower = [100, 101, 99, 100, 100], [94, 95, 95, 96, 94]
    results = [
        llmdyno.compare_samples(steady, lower),
        llmdyno.compare_samples(steady, lower, 0.1),
        llmdyno.compare_samples(steady, lower, confidence=0.99, higher_is_better=False),
        llmdyno.compare_samples(steady, [80, 120, 100]),
        llmdyno.compare_samples(iter([100, 101]), [50]),
    ]
    names = ("verdict", "ratio", "interval", "confidence", "threshold", "launches", "differs")
    return [{name: getattr(result, name) for name in names} | {"to_json": result.to_json()} for result in results]


def analysis(path, **options):
    result = llmdyno.analyze(path, **options)
    return {
        "timeline": result.timeline,
        "warnings": result.warnings,
        "paths": [path.name for path in result.paths],
        "to_json": result.to_json(),
        "rows": {table: result.rows(table) for table in TABLES},
        "tables": {table: json.loads(getattr(result, table).to_json(orient="records")) for table in TABLES},
    }
