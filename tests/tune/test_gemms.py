"""What the GEMM phase reads, and the tuners that only some images have."""

import json
import os
from contextlib import nullcontext
from types import SimpleNamespace

from llmdyno.tune import triton_phase, tuned_files
from llmdyno.tune.gemms import ranking as gemms
from llmdyno.worker.kernels.activation import activate
from llmdyno.worker.tasks import gemm_tuning
from llmdyno.workloads.serving import ServingPoint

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
    assert tuned_files.uses("tunableop", miss) == 0
    assert tuned_files.uses("tunableop", miss + f"ResultEntry found for {DECODE}\n" * 3) == 1
    assert tuned_files.uses("moe", f"Using configuration from /vllm/fused_moe/configs/{MOE} for MoE layer.") == 0
    assert tuned_files.uses("moe", f"Using configuration from /host/1a/moe/{MOE} for MoE layer.") == 1
    assert tuned_files.uses("moe", f"Using configuration from /my work/files/moe/{MOE} for MoE layer.") == 1
    assert tuned_files.uses("moe", f"Using configuration from /moe/vllm/configs/{MOE} for MoE layer.") == 0
    assert gemms.improved_shapes(f"Validator,PT_VERSION,2\n{DECODE},Default,0.1\n{PREFILL},Gemm_Hipblaslt_7,0.1") == 1


def test_logged_commands_lose_their_solution_and_keep_their_traced_time():
    logged = "hipblaslt-bench -m 8 -n 1 --algo_method index --solution_index -5 --any_stride --iters 100"
    rows = [{"library": "hipblaslt", "command": logged, "mean_us": 31.5}]
    rows += [{"library": "hipblaslt", "command": "hipblaslt-bench -m 4", "mean_us": None}]
    bare = "hipblaslt-bench -m 8 -n 1 --any_stride"
    assert gemms.hipblaslt_commands({"libraries": rows}) == [bare, "hipblaslt-bench -m 4"]
    assert gemms.hipblaslt_call_times({"libraries": rows}) == {bare: 31.5}


def test_the_moe_tuner_gets_no_batch_that_the_engine_would_split():
    log = "INFO [scheduler.py:252] Chunked prefill is enabled with max_num_batched_tokens=2048."
    job = SimpleNamespace(points=[ServingPoint(id="load", workload="serving", conc=16, isl=1024)])
    assert triton_phase.moe_tuning(job, log) is None
    tuning = triton_phase.moe_tuning(job, f"{log}\nConfig file not found at /a/{MOE}, /b/{MOE}")
    assert tuning == {"name": MOE, "flags": ["--batch-size", "1", "16", "1024", "2048"]}


def test_a_tuner_that_cannot_work_says_why_and_the_others_go_on(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    (tmp_path / "config.json").write_text('{"hidden_size": 128, "num_experts_per_tok": 2}')
    point = {"id": "gemms", "seconds": 60, "hipblaslt": ["hipblaslt-bench -m 8"]}
    point["moe"] = {"name": MOE, "flags": ["--tp-size", "1", "--batch-size", "1"]}
    notes = {}
    context = SimpleNamespace(spec={"points": [point], "model_path": str(tmp_path)}, launch=tmp_path, begin=id)
    context.record_versions, context.stage, context.point_folder = list, nullcontext, lambda _: tmp_path
    context.report = lambda *_, tuners: notes.update(tuners)
    gemm_tuning.run(context)  # this Python has no vLLM
    assert notes == {"hipblaslt": "the image has no hipblaslt-bench", "moe": "the tuner failed"}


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
