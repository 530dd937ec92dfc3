"""Cursor paging, newest first, over any table with a `seq` column."""

from typing import Any

from perdure.errors import InvalidInput
from perdure.store.database import Connection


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
    connection: Connection, select: str, where: Where, cursor: str | None, limit: int
) -> tuple[list[Any], str | None]:
    if cursor:
        where.add("seq < {}", cursor_position(cursor))
    rows = await connection.fetch(
        f"{select} WHERE {' AND '.join(where.conditions)} ORDER BY seq DESC LIMIT {limit + 1:d}",
        *where.values,
    )
    return rows[:limit], str(rows[limit - 1]["seq"]) if len(rows) > limit else None
