"""The manual's examples run, and what it names exists."""

import asyncio
import inspect
import re
import shlex
import sys
from types import ModuleType

import click
import pytest

from perdure import Graph
from perdure.cli import main
from perdure.graph.registry import Registry
from tests.support.processes import ROOT
from tests.support.waiting import eventually

PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]


def fenced(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def load(monkeypatch):
    def load(source):
        module = ModuleType("example")
        monkeypatch.setitem(sys.modules, "example", module)
        exec(compile(source, "example", "exec"), vars(module))
        return vars(module)

    return load


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(source, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, source in enumerate(fenced(page, "python"))
    ],
)
def test_a_python_example_loads_and_passes_its_own_tests(source, load, request):
    names = load(source)
    assert len(names) > len(vars(ModuleType("empty")))
    Registry(value for value in names.values() if isinstance(value, Graph))
    for name, test in list(names.items()):
        if name.startswith("test_"):
            test(*map(request.getfixturevalue, inspect.signature(test).parameters))


async def test_the_client_example_runs(serve, load, endpoints, monkeypatch, capsys):
    from workflows.planner import planner

    await serve(planner)
    monkeypatch.setenv("PERDURE_DATABASE_URL", endpoints.database_url)
    monkeypatch.setenv("TEMPORAL_ADDRESS", endpoints.temporal_address)
    await load(fenced(ROOT / "docs/runs.md", "python")[0])["main"]()
    assert "Day 1" in capsys.readouterr().out


async def test_the_tutorial_goes_as_it_says(processes, tmp_path):
    [source] = fenced(ROOT / "docs/tutorial.md", "python")
    (tmp_path / "orders.py").write_text(source.replace("sleep(1)", "sleep(0.3)"))
    worker = await processes.worker(tmp_path / "orders.py")
    run = await processes.start("run", "orders", "teapots")
    await run.logged("Packed box 2")
    await asyncio.gather(worker.kill(), processes.worker(tmp_path / "orders.py"))
    await eventually(lambda: run.process.returncode is not None)
    assert run.process.returncode == 3 and "Ship it?" in run.log
    assert "pack (attempt 2)" in run.log and "Packed box 10" in run.log
    assert run.log.count("Charging") == run.log.count("Packed box 1\n") == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_links_and_commands_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{target}#{anchor}"
    for script in fenced(page, "sh"):
        for line in re.findall(r"^(?:uv run )?perdure (.*?)\\?$", script, re.MULTILINE):
            command, words = main, shlex.split(line, comments=True)
            while isinstance(command, click.Group):
                command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
            options = {name for parameter in command.params for name in parameter.opts}
            assert {word for word in words if word.startswith("--")} <= options, line
