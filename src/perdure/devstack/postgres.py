"""The embedded PostgreSQL."""

import asyncio
import hashlib
import os
import pwd
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from perdure.devstack.folders import write_atomically
from perdure.devstack.ports import LOOPBACK
from perdure.devstack.processes import ProcessFamily
from perdure.devstack.programs import program
from perdure.devstack.server import Server
from perdure.errors import SetupError

ROLE = "perdure"

SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "max_connections": "200",
    # The default leaves files in /dev/shm behind after each kill.
    "dynamic_shared_memory_type": "mmap",
}

INITDB_OPTIONS = (
    f"--username={ROLE}",
    "--auth=scram-sha-256",
    "--pwfile=/dev/stdin",
    "--encoding=UTF8",
    "--locale-provider=builtin",
    "--builtin-locale=C.UTF-8",
)


class Postgres(Server):
    title = "PostgreSQL"
    usual_ports = {"sql": None}  # 5432 is left to the machine's own PostgreSQL

    def __init__(self, folder: Path, *, free_ports: bool) -> None:
        self._data = folder / "postgres"
        self._password_file = folder / "postgres.password"
        # PostgreSQL refuses to run as root.
        self._stand_in = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        # Every process of a cluster shows this name in its command line.
        self._cluster_name = f"perdure-{hashlib.sha256(bytes(folder)).hexdigest()[:16]}"
        uid = self._stand_in.pw_uid if self._stand_in else os.geteuid()
        processes = ProcessFamily("postgres", uid, self._cluster_name)
        super().__init__(folder, processes, free_ports=free_ports)

    @property
    def url(self) -> str:
        password = self._password_file.read_text()
        return f"postgresql://{ROLE}:{password}@{LOOPBACK}:{self.ports['sql']}/postgres"

    async def _prepare(self) -> None:
        if self._stand_in and sys.platform != "linux":
            raise SetupError("PostgreSQL refuses to run as root. Run Perdure as an ordinary user.")
        if not self._data.exists():
            await self._create_cluster()
        # PostgreSQL would take whatever process has that pid by now for a running server.
        (self._data / "postmaster.pid").unlink(missing_ok=True)

    async def _spawn(self, ports: Mapping[str, int], log: IO[bytes]) -> subprocess.Popen[bytes]:
        settings = {**SETTINGS, "port": ports["sql"], "cluster_name": self._cluster_name}
        options = [f"--{name}={value}" for name, value in settings.items()]
        return self._run(await program("postgres"), options, self._data, log)

    async def _is_ready(self, pid: int, ports: Mapping[str, int]) -> bool:
        # The same sign that `pg_ctl --wait` goes by.
        try:
            return (self._data / "postmaster.pid").read_text().split()[-1:] == ["ready"]
        except FileNotFoundError:
            return False

    async def _create_cluster(self) -> None:
        """Builds it aside, so that an interrupted attempt is never taken for data."""
        initdb = await program("initdb")
        for abandoned in self._folder.glob("initdb-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        draft = Path(tempfile.mkdtemp(prefix="initdb-", dir=self._folder))
        write_atomically(self._password_file, secrets.token_hex(24))
        with tempfile.TemporaryFile(dir=self._folder) as password, self.log_file.open("wb") as log:
            password.write(self._password_file.read_bytes())
            password.seek(0)
            if self._stand_in:
                os.chown(draft, self._stand_in.pw_uid, self._stand_in.pw_gid)
                os.fchown(password.fileno(), self._stand_in.pw_uid, self._stand_in.pw_gid)
            process = self._run(initdb, INITDB_OPTIONS, draft, log, stdin=password)
        if await asyncio.to_thread(process.wait) != 0:
            raise self._failure("could not create its data folder")
        draft.rename(self._data)

    def _run(
        self,
        executable: Path,
        options: Sequence[str],
        data: Path,
        log: IO[bytes],
        stdin: IO[bytes] | int = subprocess.DEVNULL,
    ) -> subprocess.Popen[bytes]:
        stand_in = self._stand_in
        # The stand-in owns the data folder but may not pass through the private folders above it.
        # So it starts inside, and names the folder by a path that does not lead through them.
        data_path = Path("/proc/self/cwd") if stand_in else data
        return subprocess.Popen(
            [executable, "-D", data_path, *options],
            cwd=data,
            env={"LC_ALL": "C", "TZ": "UTC"},
            user=stand_in.pw_uid if stand_in else None,
            group=stand_in.pw_gid if stand_in else None,
            extra_groups=[] if stand_in else None,
            stdin=stdin,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
