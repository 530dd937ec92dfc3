"""A coroutine is true, so `if ctx.confirm(...)` with no `await` would count as a yes."""

from collections.abc import Coroutine, Generator
from typing import Any, NoReturn, TypeVar

from perdure.errors import GraphError

T = TypeVar("T")


class MustAwait(Coroutine[Any, Any, T]):
    def __init__(self, call: str, work: Coroutine[Any, Any, T]) -> None:
        self._call = call
        self._work = work

    def __bool__(self) -> NoReturn:
        self._work.close()
        raise GraphError(
            f"{self._call}(...) was not awaited, so nobody was asked. "
            f"Write `await {self._call}(...)`, or in a plain def `asyncio.run({self._call}(...))`."
        )

    def __await__(self) -> Generator[Any, None, T]:
        return self._work.__await__()

    def send(self, value: Any) -> Any:
        return self._work.send(value)

    def throw(self, *error: Any) -> Any:
        return self._work.throw(*error)

    def close(self) -> None:
        self._work.close()
