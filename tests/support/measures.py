"""What a run leaves behind in Temporal and in PostgreSQL."""


async def histories(backend, workflow_id):
    """Of every continuation, first to last."""
    found, run_id = [], None
    while True:
        handle = backend.workflows.client.get_workflow_handle(workflow_id, run_id=run_id)
        found.insert(0, await handle.fetch_history())
        started = found[0].events[0].workflow_execution_started_event_attributes
        if not (run_id := started.continued_execution_run_id):
            return found


async def history_bytes(backend, workflow_id):
    return sum(e.ByteSize() for each in await histories(backend, workflow_id) for e in each.events)


async def stored_bytes(backend, thread_id):
    runs = "SELECT id FROM perdure.runs WHERE thread_id = $1"
    queries = [
        f"SELECT sum(length(t::text)) FROM perdure.{table} t WHERE {key} IN ({runs})"
        for table, key in [
            ("runs", "id"),
            *((t, "run_id") for t in ("events", "steps", "checkpoints")),
        ]
    ]
    async with backend.database.connection() as connection:
        return sum([await connection.fetchval(query, thread_id) for query in queries])
