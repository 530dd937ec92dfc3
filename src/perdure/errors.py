"""Errors that a user can act on. Each message names the cause and the fix."""


class PerdureError(Exception):
    """Shown to the user without a traceback. `code` is stable, so programs can match on it."""

    code = "error"


class GraphError(PerdureError):
    """A graph, an agent or a tool is defined wrongly, or a node broke its graph's rules."""

    code = "bad_graph"


class InvalidInput(PerdureError):
    code = "invalid_input"


class LimitExceeded(PerdureError):
    code = "limit_exceeded"


class NotFound(PerdureError):
    code = "not_found"


class Conflict(PerdureError):
    """The call is well formed, but the run, thread or request is in the wrong state for it."""

    code = "conflict"


class Unauthenticated(PerdureError):
    code = "unauthenticated"


class Forbidden(PerdureError):
    code = "forbidden"


class Unavailable(PerdureError):
    """Temporal, PostgreSQL or the API server cannot be reached."""

    code = "unavailable"


class SetupError(PerdureError):
    """A setting, an installation or the database schema is not what Perdure needs."""

    code = "bad_setup"
