"""Turning stored JSON back into the types that user code declared."""

import inspect
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, get_type_hints

from pydantic import BaseModel, TypeAdapter

from perdure.errors import GraphError
from perdure.values import plain


def revive(adapter: TypeAdapter[Any], data: Any) -> Any:
    """Works on a copy, so that user code may change what it is given."""
    return adapter.validate_python(plain(data), strict=False, by_alias=True, by_name=True)


@lru_cache(maxsize=1024)
def adapter_for(model: type[BaseModel]) -> TypeAdapter[Any]:
    return TypeAdapter(model)


def reference(model: type) -> str | None:
    return f"{model.__module__}:{model.__qualname__}" if issubclass(model, BaseModel) else None


def resolve(model: str | None) -> type[BaseModel] | None:
    """Looks only in modules that are loaded: stored text must never cause an import."""
    module, _, name = (model or "").partition(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) and issubclass(found, BaseModel) else None


def rebuild(data: Any, model: str | None) -> Any:
    found = resolve(model)
    return revive(adapter_for(found), data) if found else plain(data)


def unwrapped(function: Callable[..., Any]) -> Any:
    return unwrapped(function.func) if isinstance(function, partial) else function


def annotated_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Its unbound parameters, with annotations that were written as strings evaluated."""
    bound = function.keywords if isinstance(function, partial) else {}
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in bound]
    function = inspect.unwrap(unwrapped(function))
    if inspect.isclass(function):
        return parameters
    if not inspect.isroutine(function):
        function = type(function).__call__
    try:
        hints = get_type_hints(function, include_extras=True)
    except NameError as error:
        raise GraphError(
            f"An annotation of {function.__name__} cannot be evaluated: {error}. "
            "Define or import that type at module level."
        ) from None
    return [each.replace(annotation=hints.get(each.name, each.empty)) for each in parameters]
