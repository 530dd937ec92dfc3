"""`token`, which needs only the database."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import click

from perdure.cli.common import asynchronous, json_option, print_json, say
from perdure.cli.display import print_table
from perdure.engine.backend import open_database
from perdure.errors import SetupError
from perdure.settings import Settings
from perdure.store import tokens
from perdure.store.database import Connection
from perdure.store.migrate import migrate, require_schema


@asynccontextmanager
async def _connection() -> AsyncIterator[Connection]:
    settings = Settings.load()
    if settings.url and not settings.database_url:
        # Otherwise a revocation meant for that server would quietly go to the embedded stack.
        raise SetupError(
            "Tokens are managed in the database, not through PERDURE_URL. "
            "Set PERDURE_DATABASE_URL, or unset PERDURE_URL to use the embedded stack."
        )
    async with open_database() as (database, embedded), database.connection() as connection:
        await (migrate if embedded else require_schema)(connection)
        yield connection


@click.group()
def token() -> None:
    """The first token turns auth on, for good, on every server of this database."""


@token.command()
@click.argument("name")
@click.option("--role", "roles", multiple=True, help="A role that it holds. admin sees everything.")
@json_option
@asynchronous
async def create(name: str, roles: Sequence[str], as_json: bool) -> None:
    """Print a new token for the user NAME. It cannot be shown again."""
    async with _connection() as connection:
        first = not await tokens.ever_created(connection)
        made, secret = await tokens.create(connection, name, roles)
    if as_json:
        return print_json(dict(made) | {"token": secret})
    click.echo(secret)
    if first:
        say("Auth is now on: every call to the API needs a token.", dim=True)


@token.command("list")
@json_option
@asynchronous
async def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    async with _connection() as connection:
        _show(await tokens.every(connection), as_json)


@token.command()
@click.argument("id_or_name")
@json_option
@asynchronous
async def revoke(id_or_name: str, as_json: bool) -> None:
    """Revoke one token by its id, or all of a user's by their name."""
    async with _connection() as connection:
        _show(await tokens.revoke(connection, id_or_name), as_json)


def _show(found: list[tokens.Token], as_json: bool) -> None:
    if as_json:
        return print_json(found)
    if not found:
        return say("There are no tokens. Make one with `perdure token create NAME`.")
    rows = [
        (
            t.id,
            t.name,
            ", ".join(t.roles),
            f"{t.created_at:%F}",
            "revoked" if t.revoked_at else "active",
        )
        for t in found
    ]
    print_table(["ID", "NAME", "ROLES", "CREATED", "STATUS"], rows)
