"""The commands' flags and the package's names, read from the code that is imported."""

import ast
import re
from pathlib import Path
from unittest.mock import patch

import typer.main

import llmdyno


def read_flags(sandbox):
    flags = {}
    for name in re.findall(r"^  ([a-z]+)  ", sandbox.ask("--help").stdout, re.MULTILINE):
        flags |= flags_of(sandbox, name)
    return flags


def flags_of(sandbox, name):
    """The parameters of a command, or of each of its sub-commands, as Typer builds them for its help."""
    built = []
    build = typer.main.get_command

    def watched(app):
        built.append(build(app))
        return built[-1]

    with patch.object(typer.main, "get_command", watched):
        sandbox.ask(f"{name} --help")
    command = built[-1]
    if hasattr(command, "commands"):
        return {f"{name} {word}": _parameters(inner) for word, inner in command.commands.items()}
    return {name: _parameters(command)}


def _parameters(command):
    options, arguments = [], []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            arguments.append({"name": parameter.name, "required": parameter.required, "many": parameter.nargs == -1})
        else:
            spellings = [*parameter.opts, *parameter.secondary_opts]
            options.append({"spellings": spellings, "takes_value": not parameter.is_flag, "many": parameter.multiple})
    return {"options": options, "arguments": arguments}


def read_modules():
    """Each module, with the public names that it defines. None is imported, as some need an engine."""
    package = Path(llmdyno.__file__).parent
    modules = {}
    for file in sorted(package.rglob("*.py")):
        parts = file.relative_to(package.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        defined = [word for node in ast.parse(file.read_text()).body for word in _names_defined_by(node)]
        modules[name] = sorted({word for word in defined if not word.startswith("_")})
    return modules


def _names_defined_by(node):
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        names = [inner for inner in ast.walk(node) if isinstance(inner, ast.Name)]
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return [name.id for name in names if any(name in ast.walk(target) for target in targets)]
    return []
