"""API tokens. Only a hash is stored: the secret is random, so it needs no salt or stretching."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel

from perdure.errors import InvalidInput, NotFound
from perdure.store.database import Connection
from perdure.values import check_name, new_id

SECRET_PREFIX = "pdr_"
OIDC_PREFIX = "oidc:"  # begins the name of everyone who signs in by OIDC, and of nobody else


class Token(BaseModel):
    id: str
    name: str
    roles: list[str]
    created_at: datetime
    revoked_at: datetime | None


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


async def create(connection: Connection, name: str, roles: Sequence[str] = ()) -> tuple[Token, str]:
    """Also returns the secret. Tokens that share a name are one user, which allows rotation."""
    if check_name(name, "A token's name").startswith(OIDC_PREFIX):
        raise InvalidInput(f"Names that begin with {OIDC_PREFIX} are for OIDC users. Pick another.")
    secret = SECRET_PREFIX + secrets.token_urlsafe(32)
    [row] = await connection.fetch(
        "INSERT INTO perdure.tokens (id, hash, name, roles) VALUES ($1, $2, $3, $4) RETURNING *",
        *(new_id(), _hash(secret), name, sorted({check_name(role, "A role") for role in roles})),
    )
    return Token(**row), secret


async def find(connection: Connection, secret: str) -> Token | None:
    """None if it is unknown or revoked."""
    row = await connection.fetchrow(
        "SELECT * FROM perdure.tokens WHERE hash = $1 AND revoked_at IS NULL", _hash(secret)
    )
    return Token(**row) if row else None


async def every(connection: Connection) -> list[Token]:
    rows = await connection.fetch("SELECT * FROM perdure.tokens ORDER BY created_at")
    return [Token(**row) for row in rows]


async def revoke(connection: Connection, id_or_name: str) -> list[Token]:
    """The token with this id, or all those with this name."""
    rows = await connection.fetch(
        """UPDATE perdure.tokens SET revoked_at = coalesce(revoked_at, now())
        WHERE $1 IN (id, name) RETURNING *""",
        check_name(id_or_name, "A token's id or name"),
    )
    if not rows:
        raise NotFound(f"There is no token {id_or_name!r}. List them with `perdure token list`.")
    return [Token(**row) for row in rows]


async def ever_created(connection: Connection) -> bool:
    return bool(await connection.fetchval("SELECT EXISTS (SELECT FROM perdure.tokens)"))
