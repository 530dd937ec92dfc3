"""The A2A operations. They keep nothing in this process, so any replica serves any task."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import UTC

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils import errors as a2a
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import (
    HistoryLengthConfig,
    apply_history_length,
    validate_history_length,
    validate_page_size,
)

from perdure.errors import Conflict, InvalidInput, NotFound
from perdure.server.a2a import push, receiving
from perdure.server.a2a.calls import Call, serving
from perdure.server.a2a.parts import from_struct, plain_message
from perdure.server.a2a.statuses import SETTLED, STATES
from perdure.server.a2a.view import TaskView, Update
from perdure.server.streaming import until_stopping
from perdure.store import task_lists, webhooks
from perdure.store.webhooks import Webhook

_CANCEL_SECONDS = 10


class Handler(RequestHandler):
    @validate_request_params
    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        with serving(context) as call:
            view = await _receive(call, params)
            if not params.configuration.return_immediately:
                await call.drain(until_stopping(call.request, _until_settled(view)))
            latest = TaskView(call.control, await call.run(view.run.id), view.answered)
            return await _snapshot(latest, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[types.Task | Update, None]:
        with serving(context) as call:
            view = await _receive(call, params)
            yield view.without_old_questions(await _snapshot(view, params.configuration))
            async with aclosing(until_stopping(call.request, _until_settled(view))) as updates:
                async for update in updates:
                    yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[types.Task | Update, None]:
        with serving(context) as call:
            run = await call.run(params.id)
            if run.ended:
                raise a2a.UnsupportedOperationError(f"The task has ended ({run.status}). Get it.")
            view = TaskView(call.control, run)
            yield await view.task()
            async with aclosing(until_stopping(call.request, view.updates())) as updates:
                async for update in updates:
                    yield update

    @validate_request_params
    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with serving(context) as call:
            validate_history_length(params)
            return await _snapshot(TaskView(call.control, await call.run(params.id)), params)

    @validate_request_params
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        with serving(context) as call:
            size = (
                params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
            )
            validate_page_size(size)
            validate_history_length(params)
            control, tasks = call.control, []
            ids, cursor, total = await control.backend.database.run(
                task_lists.page, _wanted(call, params), params.page_token, size
            )
            for run_id in ids:
                with suppress(NotFound):  # deleted in the meantime
                    view = TaskView(control, await control.run(run_id))
                    tasks.append(await _snapshot(view, params, params.include_artifacts))
            return types.ListTasksResponse(
                tasks=tasks, next_page_token=cursor, page_size=size, total_size=total
            )

    @validate_request_params
    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with serving(context) as call:
            run = await call.run(params.id)
            if not run.ended:
                with suppress(Conflict, TimeoutError):
                    await call.control.cancel(run.id)
                    async with asyncio.timeout(_CANCEL_SECONDS):  # it takes a worker
                        await call.drain(call.control.events(run.id, run.last_event_id))
                run = await call.run(run.id)
                if run.status == "canceled" or not run.ended:
                    return await TaskView(call.control, run).task()
            raise a2a.TaskNotCancelableError(f"The task has ended ({run.status}).")

    @validate_request_params
    async def on_create_task_push_notification_config(
        self, params: types.TaskPushNotificationConfig, context: ServerCallContext
    ) -> types.TaskPushNotificationConfig:
        with serving(context) as call:
            webhook, run = push.webhook_for(params, call.is_legacy), await call.run(params.task_id)
            database = call.control.backend.database
            return push.config_of(await push.attach(database, webhook, run.id, catch_up=True))

    @validate_request_params
    async def on_get_task_push_notification_config(
        self, params: types.GetTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> types.TaskPushNotificationConfig:
        with serving(context) as call:
            if webhook := (await _push_webhooks(call, params.task_id)).get(params.id):
                return push.config_of(webhook)
            raise a2a.TaskNotFoundError("The task has no push config with that id.")

    @validate_request_params
    async def on_list_task_push_notification_configs(
        self, params: types.ListTaskPushNotificationConfigsRequest, context: ServerCallContext
    ) -> types.ListTaskPushNotificationConfigsResponse:
        with serving(context) as call:
            found = (await _push_webhooks(call, params.task_id)).values()
            return types.ListTaskPushNotificationConfigsResponse(configs=map(push.config_of, found))

    @validate_request_params
    async def on_delete_task_push_notification_config(
        self, params: types.DeleteTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> None:
        with serving(context) as call:
            if webhook := (await _push_webhooks(call, params.task_id)).get(params.id):
                await call.control.backend.database.run(webhooks.remove, webhook.id)

    async def on_get_extended_agent_card(
        self, params: types.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> types.AgentCard:
        raise a2a.UnsupportedOperationError("There is no extended card. The public one says all.")


async def _receive(call: Call, params: types.SendMessageRequest) -> TaskView:
    """The task as it stood before the message took effect, so that a stream misses nothing."""
    sent, options, control = params.message, params.configuration, call.control
    validate_history_length(options)
    if sent.role != types.Role.ROLE_USER:
        raise InvalidInput("message.role: it must be the user's.")
    message, webhook = plain_message(sent), None
    if options.HasField("task_push_notification_config"):
        webhook = push.webhook_for(options.task_push_notification_config, call.is_legacy)
    if sent.task_id:
        run = await call.run(sent.task_id)
        if sent.context_id not in ("", run.thread_id):
            raise InvalidInput("message.contextId: it is not that task's. Leave it out.")
    else:
        metadata = from_struct(params.metadata)
        run = await receiving.start(control, call.graph, message, sent.context_id, metadata)
    if webhook:
        await push.attach(control.backend.database, webhook, run.id, catch_up=not sent.task_id)
    answered = await receiving.carry_on(control, call.graph, run, message) if sent.task_id else []
    return TaskView(control, run, answered)


async def _until_settled(view: TaskView) -> AsyncGenerator[Update, None]:
    """Up to the status at which it is the client's turn, or the end."""
    if (now := view.status_update()).status.state in SETTLED:
        yield now
        return
    async with aclosing(view.updates()) as updates:
        async for update in updates:
            yield update
            if isinstance(update, types.TaskStatusUpdateEvent) and update.status.state in SETTLED:
                return


async def _snapshot(
    view: TaskView, options: HistoryLengthConfig, artifacts: bool = True
) -> types.Task:
    history = options.history_length > 0 or not options.HasField("history_length")
    return apply_history_length(await view.task(artifacts=artifacts, history=history), options)


def _wanted(call: Call, params: types.ListTasksRequest) -> task_lists.Wanted:
    caller, since = call.control.caller, params.status_timestamp_after
    statuses = [status for status, state in STATES.items() if state == params.status]
    return task_lists.Wanted(
        graph=call.graph.name,
        owner=None if caller.is_admin else caller.name,
        thread_id=params.context_id or None,
        statuses=statuses if params.status else None,
        updated_since=since.ToDatetime(UTC) if params.HasField("status_timestamp_after") else None,
    )


async def _push_webhooks(call: Call, task_id: str) -> dict[str, Webhook]:
    run = await call.run(task_id)
    found = await call.control.backend.database.run(webhooks.of_run, run.id)
    return {webhook.name: webhook for webhook in found}
