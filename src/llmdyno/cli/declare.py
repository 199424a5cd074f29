"""How a group of flags is declared once, and lent to several commands."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import typer

T = TypeVar("T")


def flag(name: str, metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(*name.split(), metavar=metavar, help=text, show_default=False, **more)


def with_flags(name: str, parse: Callable[..., Any]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Replace a function's parameter `name` by the flags of `parse`, and hand it what `parse` makes of them.

    A flag that the function declares itself stays its own.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        own = inspect.signature(function).parameters
        shared = {key: value for key, value in inspect.signature(parse).parameters.items() if key not in own}

        @functools.wraps(function)
        def wrapper(**given: Any) -> T:
            parsed = parse(**{key: given.pop(key) for key in shared if key in given})
            return function(**given, **{name: parsed})

        parameters = []
        for parameter in own.values():
            for new in shared.values() if parameter.name == name else [parameter]:
                parameters.append(new if new.kind is new.KEYWORD_ONLY else new.replace(kind=new.KEYWORD_ONLY))
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        del wrapper.__wrapped__
        return wrapper

    return decorate
