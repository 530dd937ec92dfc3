"""The five ways to start a run and wait for its end. Each returns the run's id."""

import json
from pathlib import Path
from uuid import uuid4

import httpx

from benchmarks.lab import Deployment, Lab
from benchmarks.work import verify
from perdure import Client


class Interfaces:
    NAMES = ("Python", "CLI", "Temporal", "HTTP", "A2A")

    async def open(self, lab: Lab, perdure: Deployment) -> None:
        self._perdure = perdure
        self._temporal = await lab.temporal()
        url = await perdure.api()
        self._remote = await lab.enter_async_context(Client.connect(url))
        self._http = await lab.enter_async_context(
            httpx.AsyncClient(base_url=url, timeout=None, trust_env=False)
        )

    async def run(self, name: str, graph: str, given: dict, thread_id: str) -> str:
        return await getattr(self, f"_{name.lower()}_run")(graph, given, thread_id)

    async def _python_run(self, graph: str, given: dict, thread_id: str) -> str:
        return await _through(self._perdure.client, graph, given, thread_id)

    async def _http_run(self, graph: str, given: dict, thread_id: str) -> str:
        return await _through(self._remote, graph, given, thread_id)

    async def _cli_run(self, graph: str, given: dict, thread_id: str) -> str:
        file = Path(self._perdure.site.folder, "input.json")
        file.write_text(json.dumps(given))
        finished = await self._perdure.processes.run(
            "run", graph, f"@{file}", "--json", "--thread", thread_id
        )
        verify(finished.code and finished.err, 0)
        return finished.json["id"]

    async def _temporal_run(self, graph: str, given: dict, thread_id: str) -> str:
        result = await self._temporal.execute_workflow(
            graph,
            given,
            id=uuid4().hex,
            task_queue=self._perdure.site.task_queue,
            memo={"thread_id": thread_id},
        )
        return result["run_id"]

    async def _a2a_run(self, graph: str, given: dict, thread_id: str) -> str:
        part = {"text": given["prompt"]} if graph == "agent" else {"data": given}
        message = {"messageId": uuid4().hex, "contextId": thread_id, "role": "ROLE_USER"}
        params = {"message": message | {"parts": [part]}}
        response = await self._http.post(
            f"/a2a/{graph}",
            json={"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params},
            headers={"A2A-Version": "1.0"},
        )
        reply = response.raise_for_status().json()
        verify(reply.get("error"), None)
        return reply["result"]["task"]["id"]


async def _through(client: Client, graph: str, given: dict, thread_id: str) -> str:
    return (await client.result(await client.start(graph, given, thread_id=thread_id))).id
