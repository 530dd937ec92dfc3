"""The embedded Temporal: its development server, on a SQLite file."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import psutil

from perdure.devstack.ports import LOOPBACK
from perdure.devstack.processes import ProcessFamily
from perdure.devstack.programs import temporal_cli
from perdure.devstack.server import Server

DYNAMIC_CONFIG = {
    # These three take a step from about 100 ms to under 20 ms.
    "history.transferProcessorMaxPollRPS": 2000,
    "system.enableActivityEagerExecution": True,
    "system.enableEagerWorkflowStart": True,
    # Without these, timers and retry intervals under a second fire late.
    "history.timerProcessorMaxTimeShift": "50ms",
    "history.timerProcessorMaxPollRPS": 2000,
    # The stock rate limits protect a shared cluster. Here they would only slow its one user.
    "frontend.rps": 100_000,
    "frontend.namespaceRPS": 100_000,
    "history.rps": 100_000,
    "matching.rps": 100_000,
    "frontend.persistenceMaxQPS": 100_000,
    "history.persistenceMaxQPS": 100_000,
    "matching.persistenceMaxQPS": 100_000,
    # A local stack has no reason to report its version to anyone.
    "frontend.enableServerVersionCheck": False,
}


class Temporal(Server):
    title = "Temporal"
    usual_ports = {"grpc": 7233, "ui": 8233}

    def __init__(self, folder: Path, *, free_ports: bool) -> None:
        self._database = folder / "temporal.db"
        self._database_option = f"--db-filename={self._database}"
        self._unfinished_marker = folder / "temporal.unfinished"
        processes = ProcessFamily("temporal", os.geteuid(), self._database_option)
        super().__init__(folder, processes, free_ports=free_ports)

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.ports['grpc']}"

    @property
    def ui_url(self) -> str:
        return f"http://{LOOPBACK}:{self.ports['ui']}"

    async def start(self) -> None:
        await super().start()
        self._unfinished_marker.unlink(missing_ok=True)

    async def _prepare(self) -> None:
        # Temporal creates its tables only in a new file, so it cannot finish a half-made one.
        if self._unfinished_marker.exists():
            for file in self._folder.glob(f"{self._database.name}*"):
                file.unlink()
        if not self._database.exists():
            self._unfinished_marker.touch()

    async def _spawn(self, ports: Mapping[str, int], log: IO[bytes]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [
                await temporal_cli(),
                "server",
                "start-dev",
                self._database_option,
                "--sqlite-pragma=journal_mode=wal",
                f"--ip={LOOPBACK}",
                f"--port={ports['grpc']}",
                f"--ui-port={ports['ui']}",
                *(
                    f"--dynamic-config-value={name}={json.dumps(value)}"
                    for name, value in DYNAMIC_CONFIG.items()
                ),
            ],
            cwd=self._folder,
            # The user's TEMPORAL_* variables and config files are meant for other servers.
            env={"HOME": str(self._folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    async def _is_ready(self, pid: int, ports: Mapping[str, int]) -> bool:
        return set(ports.values()) <= _listening_ports(pid) and await _takes_workflows(
            f"{LOOPBACK}:{ports['grpc']}"
        )


def _listening_ports(pid: int) -> set[int]:
    try:
        sockets = psutil.Process(pid).net_connections("tcp4")
    except psutil.Error:
        return set()
    return {each.laddr.port for each in sockets if each.laddr and each.status == psutil.CONN_LISTEN}


async def _takes_workflows(address: str) -> bool:
    # Imported here, since joining a running stack should not pay for it.
    from temporalio.api.taskqueue.v1 import TaskQueue
    from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
    from temporalio.client import Client
    from temporalio.service import RPCError, RPCStatusCode

    try:
        client = await Client.connect(address)
        await client.workflow_service.describe_task_queue(
            DescribeTaskQueueRequest(namespace="default", task_queue=TaskQueue(name="readiness"))
        )
    except (RuntimeError, RPCError):
        return False
    # The namespace and the matching service are up. Only the history service can say "not found".
    try:
        await client.get_workflow_handle("readiness").describe()
    except RPCError as error:
        return error.status == RPCStatusCode.NOT_FOUND
    return True
