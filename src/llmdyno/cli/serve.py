from typing import TYPE_CHECKING, Annotated

import typer

from llmdyno.cli.declare import flag
from llmdyno.cli.launch_flags import with_launch_flags
from llmdyno.cli.options import JsonFlag, WorkspaceOption
from llmdyno.cli.recipe_options import FeatureOption, VariantOption
from llmdyno.cli.table_flags import Typed
from llmdyno.cli.values import choice, context_as_vllm_reads_it
from llmdyno.errors import InputError

if TYPE_CHECKING:
    from llmdyno.plan.options import LaunchOptions

FORMS = ("docker", "compose")


@with_launch_flags
def command(
    *,
    name: Annotated[str | None, typer.Argument(metavar="MODEL", help="A hub id or a folder.")] = None,
    form: Annotated[str | None, typer.Argument(metavar="[docker|compose]", help="The form for --print.")] = None,
    host: Annotated[
        str, flag("--host", "ADDRESS", "0.0.0.0 opens it to the network. [default: 127.0.0.1]")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, flag("--port", "N", "[default: the first free one from 8000]", min=1, max=65535)
    ] = None,
    max_model_len: Annotated[str | None, flag("--max-model-len", "TOKENS", "[default: the longest that fits]")] = None,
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
    from llmdyno.plan.recipes import RecipeChoices
    from llmdyno.plan.setup import Setup, merge

    words = [*options.models, *filter(None, (name, form))]
    form = None
    if printed:
        forms = [word for word in words if word.lower() in FORMS] or words[1:] or [FORMS[0]]
        words = [word for word in words if word != forms[0]]
        form = choice(forms[0], FORMS, "--print")
    if len(words) > 1:
        raise InputError(f"serve takes one model, and '{words[1]}' is a second.", "Start a server for each.")
    if not words and not options.tuned:
        raise InputError("Name the model to serve.", "For example: llmdyno serve Qwen/Qwen3-4B")
    if tokens := context_as_vllm_reads_it(max_model_len):
        # As in the other commands, it beats --env and the files' raw flags, but not a raw flag in --arg.
        context = Typed({"max_model_len": [str(tokens)]}).setup()
        options = replace(
            options,
            setup=merge(
                context,
                options.setup,
                Setup.of("--max-model-len", {"max_model_len": tokens}, firm=False, env=context.env),
            ),
        )
    request = ServeRequest(
        model=words[0] if words else None,
        host="127.0.0.1" if host == "localhost" else host,
        port=port,
        key_file=key_file,
        media_urls=allow_media_urls,
        bench=bench,
        printed=form,
        recipe=RecipeChoices(variant, feature or ()),
    )
    raise typer.Exit(serve(request, options))
