"""The results file: each workload's rows, as last measured.

A row maps column names to figures. A name ends in its unit: (s), (B) or (%).
"""

import json
import os
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest

RESULTS_FILE = Path(__file__).with_name("results.json")
MEASURED = "measured"  # when: rows with the same value were taken side by side

Row = dict[str, float | str]
Rows = dict[str, Row]

_PACKAGES = ("temporalio", "pydantic-ai-slim", "langgraph", "temporalio-langgraph", "dbos")


def load(path: Path | None) -> dict:
    return json.loads(path.read_text()) if path and path.exists() else {"workloads": {}}


def save(path: Path, results: dict) -> None:
    path.write_text(json.dumps(results, indent=1) + "\n")


def record(results: dict, workload: str, rows: Rows, when: str) -> None:
    """Keeps the workload's other rows, so that one system can be measured again alone."""
    stored = results["workloads"].setdefault(workload, {})
    for name, row in rows.items():
        short = {k: float(f"{v:.5g}") if isinstance(v, float) else v for k, v in row.items()}
        stored[name] = short | {MEASURED: when}


async def describe_setup(results: dict, lab) -> None:
    info = await (await lab.temporal()).workflow_service.get_system_info(GetSystemInfoRequest())
    postgres = (await lab.sql(lab.endpoints.database_url)).get_server_version()
    memory = psutil.virtual_memory().total / 2**30
    results["machine"] = (
        f"{os.cpu_count()} cores ({platform.machine()}), {memory:.0f} GiB, {platform.system()}"
    )
    versions = results.setdefault("versions", {})
    versions["Python"] = platform.python_version()
    versions |= {"Temporal Server": info.server_version, "PostgreSQL": str(postgres.major)}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
