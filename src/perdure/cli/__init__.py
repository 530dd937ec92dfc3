"""The `perdure` command. Each command's module loads only when it is used."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any

import click

from perdure.errors import PerdureError

# Each command's module, and its line in the help.
_SECTIONS = {
    "Get started": {
        "init": ("project", "Make a new project that runs as it is."),
        "run": ("running", "Run a graph, stream it, and ask at each request."),
        "dev": ("serving", "Start the embedded stack, a worker, the API and the console."),
        "env": ("environment", "Print the addresses of the running embedded stack."),
    },
    "Look": {
        "runs": ("looking", "List runs."),
        "show": ("looking", "Show one run."),
        "attach": ("running", "Follow a run, and ask at each request."),
        "requests": ("looking", "List requests."),
        "graph": ("drawing", "Print a graph as a Mermaid diagram."),
    },
    "Answer and steer": {
        "approve": ("steering", "Approve a request, optionally editing its arguments."),
        "reject": ("steering", "Refuse a request."),
        "answer": ("steering", "Fill in a form, or supply the result of a call."),
        "send": ("steering", "Send a message to a running agent."),
        "pause": ("steering", "Pause a run at its next step boundary."),
        "resume": ("steering", "Resume a run, optionally with a message or an edit."),
        "cancel": ("steering", "Cancel a run."),
        "retry": ("steering", "Continue a failed run from the step that failed."),
        "fork": ("steering", "Start a new run from an earlier checkpoint."),
    },
    "Operate": {
        "worker": ("working", "Serve graphs until drained."),
        "serve": ("serving", "Serve the HTTP API, A2A and the console."),
        "token": ("tokens", "Create, list and revoke API tokens."),
        "webhook": ("webhooks", "Manage webhooks, and see what has not been delivered."),
        "migrate": ("operating", "Bring the database schema up to date."),
        "check": ("operating", "List the open runs that this code would break."),
        "prune": ("operating", "Remove threads that finished long ago."),
    },
}
_COMMANDS = {name: entry for section in _SECTIONS.values() for name, entry in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"perdure.cli.{_COMMANDS[name][0]}"), name)
        command.help = f"{_COMMANDS[name][1]}\n\n{command.help or ''}"
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand:  # which suggests only from commands that are loaded
            raise click.NoSuchCommand(args[0], possibilities=_COMMANDS, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, line) for name, (_, line) in section.items()])

    def main(self, *args: Any, **options: Any) -> Any:
        try:
            return super().main(*args, **options)
        except OSError as error:  # such as a full disk under standard output
            sys.stdout = None  # or Python would fail to flush it again as it exits
            sys.exit(f"Error: {error}")

    def invoke(self, ctx: click.Context) -> Any:
        # Collecting during imports and at exit finds nothing, and is a third of a short command's
        # time. `process.asynchronous` turns it on again for a command that lasts.
        gc.disable()
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except PerdureError as error:
            from perdure.values import printable

            click.echo(f"Error: {printable(str(error))}", err=True)
            sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="perdure")
def main() -> None:
    """Durable AI agent graphs on Temporal."""
