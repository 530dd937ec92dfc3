"""`python -m tests.chaos --runs 1000 --faults 200 --seed 1`"""

import asyncio
import os
import random
import shutil
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import click

from tests.chaos.cluster import running_cluster
from tests.chaos.faults import plan
from tests.chaos.harness import unleash


@click.command(context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(1), default=1000)
@click.option("--faults", type=click.IntRange(1), default=200)
@click.option("--workers", type=click.IntRange(1), default=3)
@click.option("--seed", type=int, default=1)
def main(runs, faults, workers, seed):
    """Runs graphs under faults, on servers of its own. Exits with 1 if a promise was broken."""
    folder = Path(tempfile.mkdtemp(prefix="perdure-chaos-"))
    os.environ["LEDGER"] = str(folder / "ledger")
    click.echo(f"Seed {seed}. The ledger, logs and data are in {folder}.", err=True)
    numbers = count(1)

    def show(fault):
        click.echo(f"{time.strftime('%X')} {next(numbers)}/{faults} {fault.kind}", err=True)

    async def run():
        async with running_cluster(folder, workers) as cluster:
            planned = plan(random.Random(seed), faults)
            return await unleash(cluster, seed, runs, planned, on_fault=show)

    report = asyncio.run(run())
    click.echo(report)
    if report.violations:
        for name, records in (("faults", report.faults), ("stories", report.stories)):
            (folder / name).write_text("".join(f"{record}\n" for record in records))
        sys.exit(f"The evidence is kept in {folder}.")
    shutil.rmtree(folder)


main()
