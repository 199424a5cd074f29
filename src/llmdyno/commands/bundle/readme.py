"""A bundle's first page, which also serves as the text of a bug report."""

from typing import Any

from llmdyno.analysis.untyped import headline
from llmdyno.metrics import describe, format_figure
from llmdyno.report.markup import code_block, escape, titled_table


def render_readme(result: dict[str, Any], notes: list[str], reruns: bool) -> str:
    setup, hardware = result.get("setup") or {}, result.get("hardware") or {}
    cards = [
        f"{gpu.get('product') or gpu.get('name')} ({gpu.get('arch') or gpu.get('vendor')})"
        for gpu in hardware.get("gpus") or []
    ]
    facts = {
        "Status": result["status"],
        **{name.capitalize(): text for name, text in (result.get("failure") or {}).items()},
        "GPU": ", ".join(cards) or result["gpu"],
        "Kernel": hardware.get("kernel"),
        "Driver": hardware.get("driver"),
        "Engine": result.get("engine"),
        "Image": setup.get("image"),
        "Digest": setup.get("image") and setup.get("image_digest"),
        "Versions": ", ".join(f"{name} {version}" for name, version in (setup.get("versions") or {}).items()),
        "Revision": setup.get("revision"),
        "Arguments": " ".join(setup.get("args") or []),
        "Made": result.get("created"),
    }
    if metric := headline(result):
        label, unit = describe(metric)
        facts[label] = format_figure(result["metrics"][metric], unit)
    lines = [f"# {escape(result['model'])} on {escape(result['gpu'])}", ""]
    lines += titled_table("The run", ["Fact", "Value"], [row for row in facts.items() if row[1]], level=2)
    lines += titled_table("Its variables", ["Name", "Value"], (setup.get("env") or {}).items(), level=2)
    lines += ["`run/` has its result and logs.", ""]
    if reruns:
        lines += ["## Run it again", "", "Read `rerun.sh` and `yaml/models.yaml` first: they say what will run.", ""]
        lines += code_block("sh rerun.sh             # needs llmdyno; further flags, such as --gpu 0, are passed on")
    return "\n".join([*lines, *(f"- {escape(note)}" for note in notes)]) + "\n"
