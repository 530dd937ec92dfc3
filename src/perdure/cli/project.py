"""`init`, `graph` and `env`."""

import json
import shlex
import shutil
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

import click

from perdure import devstack
from perdure.cli.common import asynchronous, json_option, module_option, print_json
from perdure.control.client import Client
from perdure.errors import NotFound, SetupError, Unavailable
from perdure.graph.describe import describe, mermaid
from perdure.graph.registry import DEFAULT_PACKAGE, Registry
from perdure.graph.validation import suggestion
from perdure.settings import Settings

_TEMPLATE = Path(__file__).parent.parent / "template"


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    packages = sorted(path.name for path in _TEMPLATE.iterdir())
    if taken := [name for name in [*packages, "pyproject.toml"] if (folder / name).exists()]:
        raise SetupError(f"{folder} already has {', '.join(taken)}. Pick another folder.")
    try:
        for name in packages:
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(_TEMPLATE / name, folder / name, ignore=ignore)
        (folder / "pyproject.toml").write_text(_pyproject(), "utf-8")
    except OSError as error:
        raise SetupError(f"Cannot write to {folder}: {error.strerror}.") from None
    click.echo(f"Made {folder}. Try:\n\n  cd {shlex.quote(str(folder))}")
    click.echo('  perdure run planner "A weekend trip to Lisbon"\n  perdure dev')


def _pyproject() -> str:
    """The new project depends on the very Perdure that made it, wherever that came from."""
    installed = distribution("perdure")
    source = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := source.get("vcs_info"):
        where = f" @ {vcs['vcs']}+{source['url']}@{vcs['commit_id']}"
    else:
        where = f" @ {source['url']}" if source else f"~={installed.version}"
    return (
        '[project]\nname = "agents"\nversion = "0.1.0"\nrequires-python = ">=3.11"\n'
        f"dependencies = [{json.dumps(f'perdure[all]{where}')}]\n\n"
        '[tool.pytest.ini_options]\npythonpath = ["."]\n'
    )


@click.command()
@click.argument("name", metavar="GRAPH")
@module_option
@asynchronous
async def graph(name: str, modules: Sequence[str]) -> None:
    """It reads your code if that is here, and otherwise what workers have published."""
    here = modules or Path(DEFAULT_PACKAGE).is_dir() or Path(f"{DEFAULT_PACKAGE}.py").is_file()
    graphs = Registry.load(modules).graphs if here else {}
    if name in graphs:
        return click.echo(mermaid(describe(graphs[name], "")))
    settings = Settings.load()
    if here and not (
        settings.url or settings.database_url or devstack.running(settings.stack_home)
    ):
        raise NotFound(f"There is no graph {name!r}.{suggestion(name, graphs)}")
    async with Client.connect() as client:
        click.echo(mermaid(await client.api.graph(name)))


@click.command()
@json_option
def env(as_json: bool) -> None:
    """Use it as `eval "$(perdure env)"`. It fails until `perdure dev` is ready."""
    stack = devstack.running(Settings.load().stack_home)
    if stack is None or stack.api_url is None:
        raise Unavailable("The embedded stack is not ready. Start it with `perdure dev`.")
    variables = {
        "PERDURE_URL": stack.api_url,
        "PERDURE_DATABASE_URL": stack.database_url,
        "TEMPORAL_ADDRESS": stack.temporal_address,
    }
    if as_json:
        return print_json(variables)
    for name, value in variables.items():
        click.echo(f"export {name}={shlex.quote(value)}")
