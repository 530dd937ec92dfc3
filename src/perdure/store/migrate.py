"""Applies the numbered SQL files, once, however many processes start together."""

from importlib.resources import files

from perdure.errors import SetupError
from perdure.store.database import Connection

_LOCK = 0x7065726475726501
_SCRIPTS = {
    int(script.name.split("_")[0]): script
    for script in files("perdure.store").joinpath("migrations").iterdir()
}


async def migrate(connection: Connection) -> list[str]:
    """Returns the names of the migrations that it applied."""
    if not _missing(await _applied(connection)):
        return []
    async with connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK, timeout=3600)
        await connection.execute("""
            CREATE SCHEMA IF NOT EXISTS perdure;
            CREATE TABLE IF NOT EXISTS perdure.migrations (
                version int PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now()
            )""")
        missing = _missing(await _applied(connection))
        for version in missing:
            await connection.execute(_SCRIPTS[version].read_text("utf-8"), timeout=3600)
            await connection.execute("INSERT INTO perdure.migrations VALUES ($1)", version)
    return [_SCRIPTS[version].name for version in missing]


async def require_schema(connection: Connection) -> None:
    """For clients: sets up an empty database, but never upgrades one under running workers."""
    applied = await _applied(connection)
    if not applied:
        await migrate(connection)
    elif _missing(applied):
        raise SetupError("The database schema is older than this Perdure. Run `perdure migrate`.")


async def _applied(connection: Connection) -> set[int]:
    if not await connection.fetchval(
        "SELECT true FROM pg_tables WHERE schemaname = 'perdure' AND tablename = 'migrations'"
    ):
        return set()
    return {row[0] for row in await connection.fetch("SELECT version FROM perdure.migrations")}


def _missing(applied: set[int]) -> list[int]:
    if applied - _SCRIPTS.keys():
        raise SetupError(
            f"The database schema is at version {max(applied)}, and this Perdure knows up to "
            f"{max(_SCRIPTS)}. Upgrade Perdure."
        )
    return sorted(_SCRIPTS.keys() - applied)
