"""`migrate`, `check` and `prune`, which need only the database."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import click

from perdure.cli.database import operators_database
from perdure.cli.display import print_json, print_table, say
from perdure.cli.options import json_option, modules_argument
from perdure.cli.process import asynchronous
from perdure.control import maintenance
from perdure.graph.registry import Registry
from perdure.settings import Settings
from perdure.store.migrate import migrate as apply_migrations

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@click.command()
@json_option
@asynchronous
async def migrate(as_json: bool) -> None:
    """Workers and servers also do this as they start."""
    async with operators_database(any_schema=True) as database:
        applied = await database.run(apply_migrations)
    if as_json:
        return print_json({"applied": applied})
    click.echo(f"Applied {', '.join(applied)}." if applied else "The schema is up to date.")


@click.command()
@modules_argument
@json_option
@asynchronous
async def check(modules: Sequence[str], as_json: bool) -> int:
    """Run it with the new code, before a deploy. It exits with 1 if it finds any."""
    registry = Registry.load(modules)
    async with operators_database() as database:
        queue = Settings.load().task_queue
        broken = [each async for each in maintenance.check(database, registry, queue)]
    if as_json:
        print_json([each._asdict() for each in broken])
    elif broken:
        print_table(["RUN", "GRAPH", "PROBLEM"], broken)
    else:
        say("This code can carry on every open run.")
    return 1 if broken else 0


def _age(context: click.Context, option: click.Parameter, text: str) -> timedelta:
    if not (match := re.fullmatch(r"(\d{1,4})([smhdw])", text)):
        raise click.BadParameter("give a number and s, m, h, d or w, such as 30d.")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


@click.command()
@click.option("--older-than", default="30d", show_default=True, metavar="AGE", callback=_age)
@click.option("--dry-run", is_flag=True, help="Count, and remove nothing.")
@json_option
@asynchronous
async def prune(older_than: timedelta, dry_run: bool, as_json: bool) -> None:
    """A thread goes once all its runs have ended that long ago. Answers stay on record."""
    async with operators_database() as database:
        threads, runs = await maintenance.prune(database, datetime.now(UTC) - older_than, dry_run)
    if as_json:
        return print_json({"threads": threads, "runs": runs, "dry_run": dry_run})
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {threads} threads, with {runs} runs.")
