"""How a trial of `tune` starts its server."""

from types import SimpleNamespace

import pytest

from llmdyno.worker.tasks import trial

METHOD = "VLLM_WORKER_MULTIPROC_METHOD"


@pytest.mark.parametrize(
    ("engine", "vendors", "given", "used"),
    [
        ("vllm", ["nvidia"], {}, "fork"),
        ("vllm", ["nvidia"], {METHOD: "spawn"}, "spawn"),
        ("vllm", ["nvidia", "nvidia"], {}, None),
        ("vllm", ["amd"], {}, None),
        ("sglang", ["nvidia"], {}, None),
    ],
)
def test_vllm_forks_its_engine_on_one_nvidia_card_unless_the_job_says_otherwise(
    monkeypatch, engine, vendors, given, used
):
    seen = []
    monkeypatch.setattr(trial, "os", SimpleNamespace(environ=dict(given)))
    monkeypatch.setattr(trial.serving, "run", lambda *_: seen.append(trial.os.environ.get(METHOD)))

    trial.run(SimpleNamespace(spec={"engine": engine, "gpus": [{"vendor": vendor} for vendor in vendors]}))

    assert seen == [used]
