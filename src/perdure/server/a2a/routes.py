"""The SDK's JSON-RPC and REST routes under each graph's name, and the agent cards."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import a2a.server.routes  # noqa: F401 - first, or the SDK's 0.3 adapter meets an import cycle
from a2a.compat.v0_3.rest_adapter import REST03Adapter
from a2a.server.routes import create_rest_routes
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from fastapi import APIRouter, FastAPI
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from perdure.control.control import Control
from perdure.errors import NotFound
from perdure.records import GraphInfo
from perdure.server.a2a.calls import Call, ContextBuilder
from perdure.server.a2a.cards import card_of
from perdure.server.a2a.handler import Handler
from perdure.server.a2a.legacy import LegacyHandler
from perdure.server.a2a.push import courier
from perdure.server.auth import control_for
from perdure.server.settings import ServerSettings

Endpoint = Callable[[Request], Awaitable[Response]]

_PREFIX = "/a2a/{graph}"


def mount(app: FastAPI, control: Control, settings: ServerSettings) -> None:
    async def card(request: Request) -> Response:
        graph = await _public_graph(control, request.path_params.get("graph", settings.root_graph))
        base_url = str(settings.public_url or request.base_url)
        return JSONResponse(card_of(graph, base_url, app.state.auth.enabled))

    @asynccontextmanager
    async def notifying(app: FastAPI) -> AsyncIterator[None]:
        sending = asyncio.create_task(courier(control).run())
        try:
            yield
        finally:
            sending.cancel()

    app.include_router(APIRouter(lifespan=notifying))
    for prefix in ("", _PREFIX):
        app.router.routes.append(Route(prefix + AGENT_CARD_WELL_KNOWN_PATH, card))
    for (path, method), endpoint in _operations().items():
        app.router.routes.append(Route(_PREFIX + path, _for_callers(endpoint), methods=[method]))


async def _public_graph(control: Control, name: str | None) -> GraphInfo:
    """Cards need no token, so these errors do not list the graphs that there are."""
    if name is not None:
        with suppress(NotFound):
            return await control.graph(name)
        raise NotFound(f"There is no agent {name!r}. Has a worker for that graph started?")
    graphs = await control.graphs()
    for graph in graphs:
        if graph.name == "planner" or len(graphs) == 1:
            return graph
    raise NotFound(
        f"No agent is at the root. Use {_PREFIX}{AGENT_CARD_WELL_KNOWN_PATH}, "
        "or set PERDURE_ROOT_GRAPH."
    )


def _operations() -> dict[tuple[str, str], Endpoint]:
    handler, builder = Handler(), ContextBuilder()
    rpc = JsonRpcDispatcher(handler, builder, enable_v0_3_compat=True)
    old_rest = REST03Adapter(handler, builder)
    assert rpc._v03_adapter
    rpc._v03_adapter.handler = old_rest.handler.handler03 = LegacyHandler(handler)
    operations = {(path, "POST"): rpc.handle_requests for path in ("", "/")} | old_rest.routes()
    for route in create_rest_routes(handler, builder):
        if isinstance(route, Route):  # and not the catch-all mount for tenants
            methods = (route.methods or set()) - {"HEAD"}
            operations |= {(route.path, method): route.endpoint for method in methods}
    return operations


def _for_callers(endpoint: Endpoint) -> Endpoint:
    async def authenticated(request: Request) -> Response:
        control = await control_for(request)
        graph = await control.graph(request.path_params["graph"])
        request.state.a2a_call = Call(control, graph, request)
        return await endpoint(request)

    return authenticated
