"""Cursor paging, newest first, over any table with a `seq` column."""

from typing import Any

from perdure.errors import InvalidInput
from perdure.store.database import Connection

_LATEST_ROWS = 10_000


class Where:
    """Collects conditions, so that the planner sees only the filters that are in use."""

    def __init__(self) -> None:
        self.conditions = ["true"]
        self.values: list[Any] = []

    def add(self, condition: str, *values: Any) -> None:
        first = len(self.values) + 1
        self.values += values
        self.conditions.append(condition.format(*(f"${first + n}" for n in range(len(values)))))

    def equal(self, **columns: str | None) -> None:
        for column, value in columns.items():
            if value is not None:
                # No stored name is unprintable, and PostgreSQL would refuse some that are.
                self.add(f"{column} = {{}}", value if value.isprintable() else None)


def cursor_position(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        fix = "pass the `next_cursor` of the previous page"
        raise InvalidInput(f"cursor: {fix}.", {"cursor": fix})
    return int(cursor)


async def newest_first(
    connection: Connection,
    select: str,
    where: Where,
    cursor: str | None,
    limit: int,
    newest: str | None = None,
) -> tuple[list[Any], str | None]:
    """Give `newest`, a query for the top `seq`, if no index has the matching rows in order.

    The planner would walk the whole table back in search of rare matches. So the latest rows are
    tried first, and if those hold too few, the indexes find all matches and they are sorted.
    """
    if cursor:
        where.add("seq < {}", cursor_position(cursor))

    async def fetch(ending: str) -> list[Any]:
        query = f"{select} WHERE {' AND '.join(where.conditions)} {ending} DESC LIMIT {limit + 1:d}"
        # Prepared afresh: a cached statement gets one plan for common and rare values alike.
        return await (await connection.prepare(query)).fetch(*where.values)

    if newest is None:
        rows = await fetch("ORDER BY seq")
    else:
        top = f"${len(where.values)}" if cursor else f"({newest})"
        rows = await fetch(f"AND seq > {top} - {_LATEST_ROWS} ORDER BY seq")
        if len(rows) <= limit:
            rows = await fetch("ORDER BY seq + 0")
    return rows[:limit], str(rows[limit - 1]["seq"]) if len(rows) > limit else None
