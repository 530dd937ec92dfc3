"""Users' values as plain JSON data: made, checked against the limits, stored and shown."""

import hashlib
import json
import re
import secrets
import time
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from perdure.errors import InvalidInput, LimitExceeded
from perdure.settings import limits

JsonObject = dict[str, Any]

MAX_NAME_LENGTH = 255
_SCALARS = frozenset({str, int, float, bool, type(None)})
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def new_id() -> str:
    """Starts with the time, so that new rows land together in an index."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(6)}"


def plain(value: Any, what: str = "the value", *, limited: bool = False, mask: bool = False) -> Any:
    """A copy made of dicts, lists and scalars alone.

    Pydantic's JSON mode would do, but it alters lone surrogates in keys, and NaN. With `mask`, a
    secret becomes asterisks rather than an error.
    """
    # What is stored already has passed the limit once, and may since have been wrapped in more.
    max_depth = limits().max_depth * (1 if limited else 3)

    def convert(item: Any, depth: int) -> Any:
        if type(item) in _SCALARS:
            return item
        if depth > max_depth:
            raise LimitExceeded(
                f"{what} nests deeper than {limits().max_depth} levels. "
                "Flatten it, or raise PERDURE_MAX_DEPTH."
            )
        if isinstance(item, dict):
            return {_key(key): convert(each, depth + 1) for key, each in item.items()}
        if isinstance(item, list | tuple):
            if _SCALARS.issuperset(map(type, item)):
                return list(item)
            return [convert(each, depth + 1) for each in item]
        if isinstance(item, BaseModel):
            return convert(item.model_dump(by_alias=True, round_trip=True), depth)
        if isinstance(item, Secret | SecretStr | SecretBytes) and not mask:
            raise InvalidInput(
                f"{what} holds a secret, which would be stored as asterisks. "
                "Pass a reference to it, or its get_secret_value()."
            )
        return convert(to_jsonable_python(item), depth)

    try:
        return convert(value, 1)
    except (PydanticSerializationError, UnicodeError) as error:
        raise InvalidInput(
            f"{what} cannot be stored as JSON ({error}). Use JSON types or pydantic models."
        ) from None


def _key(key: Any) -> str:
    return key if type(key) is str else str(next(iter(to_jsonable_python({key: None}))))


def pack(value: Any) -> bytes:
    """JSON in UTF-8. Kept as bytes, since PostgreSQL's text and jsonb refuse some strings."""
    return _encode(value).encode("utf-8", "surrogatepass")


def digest(*parts: Any) -> str:
    return hashlib.blake2b(pack(parts), digest_size=10).hexdigest()


def unpack(data: bytes | None) -> Any:
    return None if data is None else json.loads(data)


def strict_json(value: Any) -> str:
    """For other programs: ASCII, so that lone surrogates survive, and with null for NaN."""
    data = plain(value)
    try:
        return json.dumps(data, separators=(",", ":"), allow_nan=False)
    except ValueError:
        return strict_json(json.loads(json.dumps(data), parse_constant=lambda _: None))


def checked(value: Any, what: str, *, mask: bool = False) -> Any:
    """`plain(value)`, refused if it is over the size limit."""
    data = plain(value, what, limited=True, mask=mask)
    size, limit = len(pack(data)), limits().max_value_bytes
    if size > limit:
        raise LimitExceeded(
            f"{what} is {size:,} bytes, over the limit of {limit:,}. "
            "Store it elsewhere and pass a reference, or raise PERDURE_MAX_VALUE_BYTES."
        )
    return data


def parse_json(text: str | bytes, what: str) -> Any:
    try:
        return checked(json.loads(text), what)
    except RecursionError:
        raise LimitExceeded(
            f"{what} nests deeper than {limits().max_depth} levels. Flatten it."
        ) from None
    except ValueError as error:
        raise InvalidInput(f"{what} is not valid JSON: {error}") from None


def check_name(value: object, what: str) -> str:
    """Ids and keys are indexed, logged and put in URLs, so they must be short, plain text."""
    if not (isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable()):
        rule = f"must be 1 to {MAX_NAME_LENGTH} printable characters"
        raise InvalidInput(f"{what} {rule}.", {what: rule})
    return value


def check_unicode(value: Any, what: str) -> None:
    """For what leaves through a protocol that carries only valid UTF-8."""
    try:
        pack(value).decode()
    except UnicodeDecodeError:
        raise InvalidInput(f"{what}: a lone surrogate cannot be sent. Remove it.") from None


def printable(text: str) -> str:
    """Escapes, as JSON would, what a terminal or a log might act on. Line breaks and tabs stay."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def explain(error: ValidationError, within: str = "") -> str:
    """The first few problems, each with its field."""
    problems = []
    for each in error.errors(include_url=False, include_input=False)[:5]:
        field = ".".join(str(part) for part in (within, *each["loc"]) if part != "")
        problems.append(f"{clip(field, 200)}: {each['msg']}" if field else each["msg"])
    return "; ".join(problems)
