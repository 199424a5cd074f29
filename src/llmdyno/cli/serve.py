from typing import TYPE_CHECKING, Annotated

import typer

from llmdyno.cli.launch_flags import choice, flag, with_launch_flags
from llmdyno.cli.options import JsonFlag, WorkspaceOption
from llmdyno.cli.recipe_options import FeatureOption, VariantOption
from llmdyno.errors import InputError

if TYPE_CHECKING:
    from llmdyno.plan.options import LaunchOptions

FORMS = ("docker", "compose")


@with_launch_flags
def command(
    *,
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help="A hub id or a folder.")] = None,
    form: Annotated[str | None, typer.Argument(metavar="[docker|compose]", help="The form for --print.")] = None,
    host: Annotated[
        str, flag("--host", "ADDRESS", "0.0.0.0 opens it to the network. [default: 127.0.0.1]")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, flag("--port", "N", "[default: the first free one from 8000]", min=1, max=65535)
    ] = None,
    tp: Annotated[int | None, flag("--tp", "N", "Split the model over N cards. [default: chosen]", min=1)] = None,
    context: Annotated[str | None, flag("--max-model-len", "TOKENS", "[default: the longest that fits]")] = None,
    attention_backend: Annotated[str | None, flag("--attention-backend", "NAME", "[default: chosen]")] = None,
    key_file: Annotated[str | None, flag("--key-file", "FILE", "Use the key in this private file.")] = None,
    allow_media_urls: Annotated[bool, flag("--allow-media-urls", None, "Fetch the URLs that requests name.")] = False,
    bench: Annotated[bool, flag("--bench", None, "Add a short measurement.")] = False,
    printed: Annotated[
        bool, flag("--print", None, "Start nothing; print a docker run line or a Compose file.")
    ] = False,
    variant: VariantOption = None,
    feature: FeatureOption = None,
    options: "LaunchOptions",
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Start an OpenAI-style endpoint, and hand back its URL and key.

    It chooses the cards, TP, engine and attention backend, and keeps running until 'llmdyno stop'.

    \b
    llmdyno serve Qwen/Qwen3-4B
    llmdyno serve Qwen/Qwen3-4B --recipes fetch --variant fp8 --bench
    llmdyno serve Qwen/Qwen3-4B --print compose > compose.yaml
    """
    from dataclasses import replace

    from llmdyno.commands.serve import ServeRequest, serve
    from llmdyno.config.env import Value
    from llmdyno.fit.settings import parse_count
    from llmdyno.plan.recipes import RecipeChoices

    if form and not printed:
        raise InputError(f"serve takes one model, and '{form}' is a second.", "Start a server for each.")
    if printed and model in FORMS:
        model, form = form, model
    if not model and not options.tuned:
        raise InputError("Name the model to serve.", "For example: llmdyno serve Qwen/Qwen3-4B")
    form = choice(form or "docker", FORMS, "--print") if printed else None
    if tokens := parse_count(context, "--max-model-len"):
        options = replace(options, env=options.env | {"MAX_MODEL_LEN": Value(str(tokens), "--max-model-len")})
    host = "127.0.0.1" if host == "localhost" else host
    recipe = RecipeChoices(variant, feature or ())
    request = ServeRequest(model, host, port, tp, attention_backend, key_file, allow_media_urls, bench, form, recipe)
    raise typer.Exit(serve(request, options))
