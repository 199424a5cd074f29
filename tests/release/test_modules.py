"""The release's import paths."""

import json
import subprocess
import sys

import llmdyno
from tests.release.sandbox import frozen_file

MODULES = frozen_file("modules.json")

# In a process of its own, since a worker's module may change the interpreter that imports it.
IMPORT_EACH = """
import importlib, json, sys

lost = {}
for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except ImportError as error:
        needs_an_engine = isinstance(error, ModuleNotFoundError) and error.name.split(".")[0] != "llmdyno"
        if not needs_an_engine:
            lost[name] = str(error)
print(json.dumps(lost))
"""


def test_each_module_still_imports_or_is_listed_as_retired():
    from llmdyno.moved import RETIRED

    kept = [name for name in MODULES if name not in RETIRED]
    done = subprocess.run([sys.executable, "-c", IMPORT_EACH, *kept], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {}
    assert all(RETIRED.values()), "each retired module says what replaced it"


def test_input_error_is_exported():
    from llmdyno.errors import InputError

    assert llmdyno.InputError is InputError
    assert "InputError" in llmdyno.__all__
