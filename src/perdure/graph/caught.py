"""An exception as JSON, so that a function which caught it can catch it again after a restart."""

from contextlib import suppress
from typing import Any

from perdure.graph.typed import reference, resolve
from perdure.values import JsonObject, clip

_MAX_TEXT = 10_000


def stored_error(error: Exception) -> JsonObject:
    return {
        "classes": [reference(each) for each in type(error).__mro__ if issubclass(each, Exception)],
        "args": list(error.args) if all(map(_is_small, error.args)) else [_message(error)],
        "attributes": {name: value for name, value in vars(error).items() if _is_small(value)},
    }


def rebuild_error(stored: JsonObject) -> Exception:
    """As the nearest of its classes that can be made, without the arguments of its `__init__`."""
    for kind in filter(None, map(resolve, stored["classes"])):
        with suppress(TypeError):
            error: Exception = kind.__new__(kind, *stored["args"])
            error.args = tuple(stored["args"])
            vars(error).update(stored["attributes"])
            return error
    return Exception(*stored["args"])


def _is_small(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= _MAX_TEXT
    return type(value) in (int, float, bool, type(None))


def _message(error: Exception) -> str:
    return clip(str(error), _MAX_TEXT)
