"""What the GEMM phase reads, and the tuners that only some images have."""

import json
import os
from contextlib import nullcontext
from types import SimpleNamespace

from llmdyno.tune.gemms import ranking as gemms
from llmdyno.worker.kernels.activation import activate
from llmdyno.worker.tasks import gemm_tuning

DECODE = "GemmTunableOp_BFloat16_TN,tn_9728_1_2560_ld_2560_2560_9728"
PREFILL = "GemmTunableOp_BFloat16_TN,tn_2560_64_9728_ld_9728_9728_2560"
UNTRACED = "GemmAndBiasTunableOp_Half_TN,tn_8_8_8_ld_8_8_8"
MOE = "E=128,N=768,device_name=AMD_Radeon_R9700,dtype=fp8_w8a8,block_shape=[128,128].json"


def test_shapes_are_ranked_by_their_traced_time():
    rows = [("M=1 N=9728 K=2560", 900.0), ("M=64 N=2560 K=9728", 50.0), ("M=1 N=2560 K=9728", 5000.0)]
    analysis = {"eager_roofline": [{"category": "gemm", "shape": shape, "total_us": time} for shape, time in rows]}
    ranked = gemms.ranked_shapes([UNTRACED, PREFILL, "cut of", DECODE, PREFILL], analysis)
    assert [tuple(row.values()) for row in ranked] == [(DECODE, 900), (PREFILL, 50), (UNTRACED, None)]


def test_only_a_hit_proves_use_and_only_another_solution_is_an_improvement():
    miss = f"missing params_signature, returning null ResultEntry for {PREFILL}\n"
    assert gemms.uses("tunableop", miss) == 0
    assert gemms.uses("tunableop", miss + f"ResultEntry found for {DECODE}\n" * 3) == 1
    assert gemms.uses("moe", f"Using configuration from /vllm/fused_moe/configs/{MOE} for MoE layer.") == 0
    assert gemms.uses("moe", f"Using configuration from /host/1a/moe/{MOE} for MoE layer.") == 1
    assert gemms.improved_shapes(f"Validator,PT_VERSION,2\n{DECODE},Default,0.1\n{PREFILL},Gemm_Hipblaslt_7,0.1") == 1
    assert gemms.missing_moe_file(f"Config file not found at /a/{MOE}, /b/{MOE}") == MOE


def test_the_images_own_tuners_get_the_shapes(tmp_path, monkeypatch):
    (bench := tmp_path / "hipblaslt-bench").write_text('#!/bin/sh\necho "$@" >> "$HIPBLASLT_TUNING_FILE"\n')
    bench.chmod(0o755)
    (script := tmp_path / gemm_tuning.MOE_TUNER).parent.mkdir(parents=True)
    script.write_text("import sys\nopen(sys.argv[-1] + '/other-name.json', 'w').write(' '.join(sys.argv[1:-2]))")
    (tmp_path / "in").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("VLLM_SOURCE_DIR", str(tmp_path))
    logged = "hipblaslt-bench -m 8 -n 1 --algo_method index --solution_index -5 --any_stride --iters 100"
    point = {"id": "gemms", "seconds": 400, "moe": {"flags": ["--tp-size", "1"]}}
    point["hipblaslt"] = gemms.hipblaslt_commands({"libraries": [{"library": "hipblaslt", "command": logged}]})
    notes = {}
    context = SimpleNamespace(spec={"points": [point], "model_path": "m"}, launch=tmp_path, begin=id)
    context.record_versions, context.stage, context.point_folder = list, nullcontext, lambda _: tmp_path
    context.report = lambda *_, tuners: notes.update(tuners)
    gemm_tuning.run(context)
    assert notes == {"hipblaslt": None, "moe": None}
    assert (tmp_path / "hipblaslt.txt").read_text() == "-m 8 -n 1 --any_stride\n"
    assert (tmp_path / "moe.json").read_text() == "--model m --tune --tp-size 1"


def test_a_launch_reads_tuned_gemms_on_every_rank_and_never_tunes(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", env := {})
    (tmp_path / "in").mkdir()
    (results := tmp_path / "results.csv").write_text(DECODE)
    inputs = {"tuned:tunableop": str(results), "tuned:hipblaslt": "h.txt", "tuned:moe": "moe"}
    spec = {"inputs": inputs, "kind": "serve", "points": [], "gpus": [{}, {}], "engine": "vllm"}
    activate(SimpleNamespace(spec=spec, launch=tmp_path, facts=lambda **facts: json.dumps(facts)))
    assert (env["PYTORCH_TUNABLEOP_ENABLED"], env["PYTORCH_TUNABLEOP_TUNING"]) == ("1", "0")
    for rank in "01":
        with open(env["PYTORCH_TUNABLEOP_FILENAME"].replace(".csv", f"{rank}.csv")) as file:
            assert file.read() == DECODE
    assert (env["HIPBLASLT_TUNING_OVERRIDE_FILE"], env["VLLM_TUNED_CONFIG_FOLDER"]) == ("h.txt", "moe")
