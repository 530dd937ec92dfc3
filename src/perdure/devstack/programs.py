"""The `temporal` and PostgreSQL programs, installed on first use and shared by all homes."""

import asyncio
import importlib.util
import sys
from pathlib import Path

from perdure.devstack.folders import programs_cache
from perdure.errors import SetupError

# A data folder works only with the major version of PostgreSQL that made it.
POSTGRES_MAJOR = "18"
TEMPORAL_CLI_MINOR = "1.7"
PACKAGES = (f"postgresql {POSTGRES_MAJOR}.*", f"temporalio-cli {TEMPORAL_CLI_MINOR}.*")

# Programs hold their install path, so they are installed in place and this file comes last.
INSTALLED_MARKER = ".installed"

OWN_SERVERS = "set TEMPORAL_ADDRESS and PERDURE_DATABASE_URL to use servers of your own"


async def temporal_cli() -> Path:
    return await program("temporal")


async def program(name: str) -> Path:
    prefix = programs_cache() / f"postgresql-{POSTGRES_MAJOR}-temporal-{TEMPORAL_CLI_MINOR}"
    if not (prefix / INSTALLED_MARKER).exists():
        await _install(prefix)
    return prefix / "bin" / name


async def _install(prefix: Path) -> None:
    if importlib.util.find_spec("rattler") is None:
        raise SetupError(
            "Perdure needs Temporal and PostgreSQL. Either install it again with its extra, "
            f"as perdure[embedded], to have them started for you, or {OWN_SERVERS}."
        )
    installer = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "perdure.devstack.installer", prefix),
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        cause, _ = await installer.communicate()
    finally:
        if installer.returncode is None:
            installer.kill()
            await installer.wait()
    if not (prefix / INSTALLED_MARKER).exists():
        raise SetupError(
            f"Could not install Temporal and PostgreSQL from conda-forge into {prefix}: "
            f"{cause.decode().strip() or 'the installer was interrupted'}\n"
            f"Check the network and that folder and try again, or {OWN_SERVERS}."
        )
