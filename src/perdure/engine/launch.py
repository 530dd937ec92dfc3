"""The calls that Perdure makes to Temporal from outside a workflow."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Protocol

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from perdure.engine.progress import Progress
from perdure.engine.wire import ENVELOPE, SIGNAL_NAMES, Internal, Place
from perdure.engine.workflow import TASK_TIMEOUT
from perdure.errors import InvalidInput, NotFound, SetupError, Unavailable
from perdure.values import JsonObject

_TIMEOUT = timedelta(seconds=3)


class Launchable(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def graph(self) -> str: ...
    @property
    def thread_id(self) -> str: ...


@contextmanager
def temporal_errors() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED):
            raise SetupError(
                f"Temporal refused the call ({error.message}). "
                "Check TEMPORAL_API_KEY or the TLS settings, and their rights in the namespace."
            ) from None
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            raise InvalidInput(f"Temporal refused the call: {error.message}") from None
        if error.status != RPCStatusCode.NOT_FOUND:
            raise Unavailable(
                f"Temporal is not answering ({error.message}). Check that it is up."
            ) from error
        if error.message.startswith("Namespace"):
            raise SetupError(f"{error.message} Create it, or set TEMPORAL_NAMESPACE.") from None
        raise NotFound(error.message) from None
    except RuntimeError as error:  # how the SDK reports a first connection that fails
        address = "Check TEMPORAL_ADDRESS, and that the server is up."
        raise Unavailable(f"Temporal cannot be reached. {address}") from error


async def _promptly(call: Awaitable[object]) -> None:
    """`rpc_timeout` bounds one attempt, and the SDK tries a dead server again for ten seconds."""
    try:
        await asyncio.wait_for(call, _TIMEOUT.total_seconds() + 0.5)
    except TimeoutError:
        raise Unavailable("Temporal is not answering. Check that it is up.") from None


class Workflows:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def start(self, run: Launchable, task_queue: str) -> None:
        """Starts the workflow of a run that is in the run table. Safe to repeat."""
        place = Place(run=run.id, thread=run.thread_id, graph=run.graph, scope=run.id)
        with temporal_errors(), suppress(WorkflowAlreadyStartedError):
            starting = self.client.start_workflow(
                run.graph,
                {ENVELOPE: Progress(place=place).to_json()},
                id=run.id,
                task_queue=task_queue,
                memo={"thread_id": run.thread_id},
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_timeout=TASK_TIMEOUT,
                rpc_timeout=_TIMEOUT,
            )
            await _promptly(starting)

    async def signal(self, workflow_id: str, name: str, body: JsonObject) -> None:
        """Raises NotFound if the workflow has ended."""
        with temporal_errors():
            handle = self.client.get_workflow_handle(workflow_id)
            await _promptly(handle.signal(name, body, rpc_timeout=_TIMEOUT))

    async def tell(self, workflow_id: str, message: Internal) -> None:
        with suppress(NotFound):
            await self.signal(workflow_id, SIGNAL_NAMES[type(message)], message.to_json())

    async def cancel(self, workflow_id: str, reason: str = "") -> None:
        with suppress(NotFound), temporal_errors():
            handle = self.client.get_workflow_handle(workflow_id)
            await _promptly(handle.cancel(reason=reason, rpc_timeout=_TIMEOUT))

    async def terminate(self, workflow_id: str, reason: str) -> None:
        with suppress(NotFound), temporal_errors():
            handle = self.client.get_workflow_handle(workflow_id)
            await handle.terminate(reason=reason, rpc_timeout=_TIMEOUT)

    async def describe(self, workflow_id: str) -> WorkflowExecutionDescription | None:
        with suppress(NotFound), temporal_errors():
            return await self.client.get_workflow_handle(workflow_id).describe(rpc_timeout=_TIMEOUT)
        return None

    async def namespace_id(self) -> str:
        """Also shows that Temporal is up."""
        with temporal_errors():
            reply = await self.client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=self.client.namespace), timeout=_TIMEOUT
            )
        return reply.namespace_info.id
