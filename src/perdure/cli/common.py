"""What the commands share: running async code, reading arguments, and printing data."""

import functools
import json
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, ParamSpec

import click
import uvloop

from perdure.errors import InvalidInput, LimitExceeded
from perdure.settings import limits
from perdure.values import JsonObject, parse_json, plain, printable

P = ParamSpec("P")

INTERRUPTED = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
module_option = click.option(
    "--module",
    "-m",
    "modules",
    multiple=True,
    metavar="MODULE",
    help="Where the graphs are. By default, the workflows package in this folder.",
)


def asynchronous(command: Callable[P, Coroutine[Any, Any, int | None]]) -> Callable[P, None]:
    """What the command returns is the exit code."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            sys.exit(uvloop.run(command(*args, **kwargs)))
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)

    return run


def read_argument(argument: str) -> str:
    """The argument itself, or with `@path` that file's text, or with `@-` standard input."""
    if not argument.startswith("@"):
        return argument
    name, limit = argument[1:], limits().max_value_bytes
    try:
        with sys.stdin.buffer if name == "-" else Path(name).expanduser().open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise LimitExceeded(f"{name} is over the limit of {limit:,} bytes for one value.")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InvalidInput(f"Cannot read {name}: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidInput(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def json_object(argument: str | None, what: str) -> JsonObject | None:
    if argument is None:
        return None
    value = parse_json(read_argument(argument), what)
    if not isinstance(value, dict):
        raise InvalidInput(f'{what} must be a JSON object, such as {{"name": "value"}}.')
    return value


def to_json(value: Any, indent: int | None = None) -> str:
    """Readable, and safe for a terminal: whatever is not printable becomes a JSON escape."""
    return printable(json.dumps(plain(value), ensure_ascii=False, indent=indent))


def print_json(value: Any) -> None:
    click.echo(to_json(value, indent=2))


def say(text: str, **style: Any) -> None:
    """Progress goes to standard error, so that standard output holds only results."""
    click.secho(printable(text), err=True, **style)
