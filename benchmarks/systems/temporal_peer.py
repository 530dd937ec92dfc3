"""What the peers on Temporal share: a client, a worker, and optionally external storage."""

from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client, WorkflowFailureError
from temporalio.contrib.aws.s3driver import S3StorageDriver, S3StorageDriverClient
from temporalio.converter import DataConverter, ExternalStorage
from temporalio.exceptions import TerminatedError
from temporalio.service import GrpcCompression
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.systems import Site
from benchmarks.work import Died

ACTIVITY_OPTIONS = {"start_to_close_timeout": timedelta(minutes=1)}


class LocalBucket(S3StorageDriverClient):
    """A folder in place of S3, with no network and no fsync."""

    async def put_object(self, *, bucket: str, key: str, data: bytes) -> None:
        path = Path(bucket, key)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    async def object_exists(self, *, bucket: str, key: str) -> bool:
        return Path(bucket, key).exists()

    async def get_object(self, *, bucket: str, key: str) -> bytes:
        return Path(bucket, key).read_bytes()


class TemporalPeer:
    """Runs the workflow types `agent` and `chain`."""

    def __init__(self, client: Client, task_queue: str) -> None:
        self._client = client
        self._task_queue = task_queue

    async def agent(self, turns: int, id: str):
        return await self._run("agent", turns, id)

    async def chain(self, nodes: int, id: str):
        return await self._run("chain", nodes, id)

    async def _run(self, type: str, size: int, id: str):
        handle = await self._client.start_workflow(type, size, id=id, task_queue=self._task_queue)
        try:
            return await handle.result(), id
        except WorkflowFailureError as failure:
            if isinstance(failure.cause, TerminatedError):
                raise Died(f"killed by Temporal: {failure.cause.message.rstrip('.')}") from None
            raise


@asynccontextmanager
async def temporal_peer(
    site: Site, client_plugins=(), *, external_storage=False, compression=True, **worker
):
    storage = ExternalStorage([S3StorageDriver(LocalBucket(), site.folder)])
    client = await Client.connect(
        site.temporal_address,
        data_converter=DataConverter(external_storage=storage if external_storage else None),
        plugins=client_plugins,
        **({} if compression else {"grpc_compression": GrpcCompression.NONE}),
    )
    runner = UnsandboxedWorkflowRunner()  # as in Perdure; the sandbox would only slow a peer down
    async with Worker(client, task_queue=site.task_queue, workflow_runner=runner, **worker):
        yield TemporalPeer(client, site.task_queue)
