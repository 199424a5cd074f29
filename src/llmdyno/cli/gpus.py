from llmdyno.cli.options import JsonFlag, WorkspaceOption


def command(as_json: JsonFlag = False, workspace: WorkspaceOption = None) -> None:
    """List the GPUs, and who is using each. AMD's are read from sysfs, with no ROCm needed, and NVIDIA's from NVML.

    \b
    llmdyno gpus
    llmdyno gpus --json
    """
    from llmdyno.commands.gpus import list_gpus

    list_gpus()
