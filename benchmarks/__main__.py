"""`python -m benchmarks`."""

import asyncio
import os
import signal
import tempfile
import time
import traceback
from datetime import UTC, datetime
from pathlib import Path

import click
import uvloop

from benchmarks import results as results_file
from benchmarks.formats import table
from benchmarks.lab import Lab, Options
from benchmarks.systems import SYSTEMS
from benchmarks.targets import TARGETS, verdicts
from benchmarks.workloads import WORKLOADS
from perdure.devstack import Servers

_WORKLOAD_SECONDS = 1800  # so that a run that hangs does not hold up the workloads after it


async def _measure(name: str, options: Options, results: dict) -> results_file.Rows:
    """On new servers, so that no workload pays for what another left behind."""
    with tempfile.TemporaryDirectory(prefix="perdure-bench-") as folder:
        servers = Servers(Path(folder), free_ports=True)
        try:
            await servers.start()
            async with Lab(name, servers, Path(folder), options) as lab:
                await results_file.describe_setup(results, lab)
                return await asyncio.wait_for(WORKLOADS[name](lab), _WORKLOAD_SECONDS)
        except Exception as error:
            for log in Path(folder).glob("bench_*/*.log"):
                error.add_note(f"{log.name} ends:\n{log.read_text()[-1500:]}")
            raise
        finally:
            servers.destroy()


async def _run(names: list[str], options: Options, results: dict, path: Path | None) -> list[str]:
    """Returns the workloads that failed."""
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    failed = []
    for name in names:
        click.secho(f"\n{name}: {WORKLOADS[name].__doc__}", bold=True)
        began, when = time.monotonic(), datetime.now(UTC).isoformat(timespec="seconds")
        try:
            rows = await _measure(name, options, results)
        except Exception:
            traceback.print_exc()
            failed.append(name)
            continue
        results_file.record(results, name, rows, when)
        if path:
            results_file.save(path, results)
        click.echo(f"{table(rows)}\n({time.monotonic() - began:.0f} s)")
    return failed


def _chosen(wanted: tuple[str, ...]) -> list[str]:
    for each in wanted:
        if not any(each in (name, name.partition("-")[0]) for name in WORKLOADS):
            raise click.UsageError(f"There is no workload {each!r}. See --help for the names.")
    return [n for n in WORKLOADS if not wanted or {n, n.partition("-")[0]} & set(wanted)]


@click.command(epilog="\b\nWorkloads:\n" + "\n".join(f"  {name}" for name in WORKLOADS))
@click.argument("workloads", nargs=-1)
@click.option("--system", "-s", "systems", multiple=True, type=click.Choice(list(SYSTEMS)))
@click.option("--repeats", type=click.IntRange(1), help="By default 3, or 1 with --quick.")
@click.option(
    "--budget",
    type=click.FloatRange(0),
    default=Options.budget,
    show_default=True,
    help="Seconds after which a row is not repeated again.",
)
@click.option("--quick", is_flag=True, help="Tiny sizes, to check that everything works.")
@click.option(
    "--profile",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Write py-spy's stacks of each Perdure process to this folder.",
)
@click.option(
    "--results",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="By default benchmarks/results.json, or nowhere with --quick or --profile.",
)
def main(workloads, systems, repeats, budget, quick, profile, path) -> None:
    """Measure the WORKLOADS, by default all. A name's first word stands for its whole group."""
    names = _chosen(workloads)
    path = path or (None if quick or profile else results_file.RESULTS_FILE)
    results = results_file.load(path)
    if results.setdefault("quick", quick) != quick:
        raise click.UsageError(f"Quick and full results cannot share {path}. Name another file.")
    for name in [
        name for name in os.environ if name.startswith(("PERDURE_", "TEMPORAL_", "OTEL_"))
    ]:
        del os.environ[name]  # defaults only, and never the user's own servers
    repeats = repeats or (1 if quick else Options.repeats)
    options = Options(quick, repeats, budget, systems or Options.systems, profile)
    failed = uvloop.run(_run(names, options, results, path))
    judged = [each for each in TARGETS if each.workload in set(names) - set(failed)]
    if judged:
        click.echo(f"\n{verdicts(results['workloads'], judged)}")
    if quick:
        click.echo("\nThe sizes were tiny, so these figures and verdicts mean nothing.")
    if failed:
        raise click.ClickException(f"These workloads failed: {', '.join(failed)}.")


main()
