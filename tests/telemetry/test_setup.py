import socket
from importlib.metadata import entry_points

import pytest

from perdure.errors import SetupError
from perdure.logs import configure_logging
from perdure.telemetry.export import start_exporting
from tests.support.waiting import eventually
from tests.telemetry.collector import admin_url, collecting_grpc, scrape

GRAPHS = "tests.telemetry.graphs"

needs_grpc = pytest.mark.skipif(
    not entry_points(name="otlp_proto_grpc"), reason="needs opentelemetry-exporter-otlp-proto-grpc"
)


async def test_a_programs_own_providers_are_used(processes, collector, client):
    worker = await processes.worker("tests.telemetry.own_providers", env=collector.env)
    await client.result(await client.start("quick"))
    whole = await collector.span("invoke_workflow quick")
    metric = await scrape(await admin_url(worker))
    await worker.stop()

    assert whole.resource["service.name"] == "mine"
    assert collector.tree(whole.id) == ["step only"]
    assert metric("perdure_runs_ended_total") == 1
    assert "perdure.runs.ended" in collector.metric_names


@needs_grpc
async def test_traces_and_metrics_go_out_over_grpc(processes, client):
    with collecting_grpc() as collector:
        env = collector.env | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
        worker = await processes.worker(GRAPHS, env=env)
        await client.result(await client.start("quick"))
        whole = await collector.span("invoke_workflow quick")
        assert await worker.stop() == 0
    assert collector.tree(whole.id) == ["step only"]
    assert {"perdure.runs.ended", "perdure.worker.drain.duration"} <= collector.metric_names


@pytest.mark.parametrize("protocol", ["http/protobuf", pytest.param("grpc", marks=needs_grpc)])
async def test_a_collector_that_never_answers_holds_up_no_run_and_no_drain(
    processes, client, protocol
):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600000",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
        }
        worker = await processes.worker(GRAPHS, env=env)
        for _ in range(2):
            assert (await client.result(await client.start("quick"))).status == "completed"
        assert await worker.stop() == 0


async def test_no_exporter_is_loaded_unless_one_is_configured(processes, client):
    worker = await processes.worker(GRAPHS, env={"PYTHONPROFILEIMPORTTIME": "1"})
    await client.start("quick")
    await eventually(lambda: "A run of quick ended" in worker.log)
    assert "opentelemetry.trace" in worker.log
    assert "opentelemetry.exporter.otlp" not in worker.log


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "opentelemetry-exporter-otlp-proto-grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json", "TRACES_PROTOCOL: 'http/json'"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "localhost:4318", "ENDPOINT must be a URL"),
        ("OTEL_TRACES_EXPORTER", "zipkin", "no exporter 'zipkin'"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(monkeypatch, collector, variable, value, said):
    monkeypatch.setattr("perdure.telemetry.export.entry_points", lambda **wanted: ())
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv(variable, value)
    with pytest.raises(SetupError, match=said):
        start_exporting.__wrapped__()


def test_an_unknown_log_format_is_refused(monkeypatch):
    monkeypatch.setenv("PERDURE_LOG_FORMAT", "xml")
    with pytest.raises(SetupError, match=r"PERDURE_LOG_FORMAT.*'text' or 'json'"):
        configure_logging()
