"""What engines print around an error."""
# ruff: noqa: E501  (log lines are long)

NOISE = """\
WARNING 03-01 04:05:01 [rocm.py:38] Failed to import from amdsmi with OSError('libcuda.so.1: cannot open shared object')
WARNING 03-01 04:05:01 [import_utils.py:9] Traceback (most recent call last):
WARNING 03-01 04:05:01 [import_utils.py:9] RuntimeError: No CUDA GPUs are available
/usr/lib/python3/torch/cuda/__init__.py:1: UserWarning: HIP error: invalid device function
[2026-03-01 04:05:02 TP0] Ignore import error when loading sglang.srt.models.novel: Found no NVIDIA driver
[W301 04:05:02.123456789 socket.cpp:469] [c10d] The server socket has failed to bind: Address already in use
ERROR 03-01 04:05:03 [fa_utils.py:57] Cannot use FA version 2 is not supported on this device
INFO 03-01 04:05:04 [shm_broadcast.py:1] No available shared memory broadcast block found in 60 seconds.
"""
SERVING = 'INFO:     Application startup complete.\nINFO:     127.0.0.1:5 - "POST /v1/completions HTTP/1.1" 200 OK\n'
GENERATED = "Processed prompts: 100%|##########| 4/4 [00:01<00:00]\n"


def traceback(message):
    return f'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    die("Address already in use")\n{message}\n'


def vllm(message):
    prefix = "\x1b[0;36m(EngineCore_DP0 pid=7)\x1b[0;0m \x1b[31mERROR\x1b[0m 03-01 04:05:06 [core.py:9] "
    core = "".join(prefix + line + "\n" for line in ["EngineCore failed to start.", *traceback(message).splitlines()])
    return core + traceback("RuntimeError: Engine core initialization failed. See root cause above.")


def sglang(message):
    end = "[2026-03-01 04:05:07] Received sigquit from a child process. It usually means the child failed.\nKilled\n"
    return f"[2026-03-01 04:05:06 TP0] Scheduler hit an exception: {traceback(message)}\n{end}"


def wrapped(message):
    return "".join(f"04:05:06.7 [Info] (Process) {line}\n" for line in vllm(message).splitlines()[:-4])
