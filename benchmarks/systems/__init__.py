"""The systems under comparison. Each module's `connect` yields an object that does single runs.

Its `agent(turns, id)` and `chain(nodes, id)` return the run's result and, if the system uses
Temporal, its workflow id.
"""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Site:
    """Where one system keeps its things, on servers that all of them share."""

    temporal_address: str
    task_queue: str
    database_url: str
    folder: str

    @property
    def folder_bytes(self) -> int:
        return sum(f.stat().st_size for f in Path(self.folder).rglob("*") if f.is_file())


@dataclass(frozen=True)
class System:
    title: str
    module: str
    options: dict[str, bool] = field(default_factory=dict)


_UNCOMPRESSED = {"compression": False}
_EXTERNAL = {"external_storage": True}

SYSTEMS = {
    "perdure": System("Perdure", "on_perdure"),
    "pydantic-ai": System("Pydantic AI on Temporal", "on_pydantic_ai"),
    "pydantic-ai-uncompressed": System(
        "Pydantic AI on Temporal, gzip off", "on_pydantic_ai", _UNCOMPRESSED
    ),
    "pydantic-ai-external": System(
        "Pydantic AI on Temporal, external storage", "on_pydantic_ai", _EXTERNAL
    ),
    "temporal-langgraph": System("Temporal's LangGraph plugin", "on_temporal_langgraph"),
    "temporal-langgraph-uncompressed": System(
        "Temporal's LangGraph plugin, gzip off", "on_temporal_langgraph", _UNCOMPRESSED
    ),
    "temporal-langgraph-external": System(
        "Temporal's LangGraph plugin, external storage", "on_temporal_langgraph", _EXTERNAL
    ),
    "langgraph": System("LangGraph on PostgreSQL", "on_langgraph"),
    "langgraph-delta": System(
        "LangGraph on PostgreSQL, delta channel", "on_langgraph", {"delta": True}
    ),
    "dbos": System("DBOS", "on_dbos"),
    "temporal": System("Bare Temporal workflow", "on_temporal"),
    "postgres": System("Bare PostgreSQL, one insert a node", "on_postgres"),
}
