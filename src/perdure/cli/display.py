"""Runs, requests and events as text for a person."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click

from perdure.cli.common import say, to_json
from perdure.records import Event, Request, Run
from perdure.values import clip, printable

_COLOURS = {"completed": "green", "failed": "red", "waiting": "yellow", "paused": "yellow"}


def local_time(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Never wrapped or cut, so that ids can be copied and lines can be searched."""
    table = [header, *([" ".join(printable(cell).split()) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for number, row in enumerate(table):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.secho(line.rstrip(), bold=number == 0)


def describe_request(request: Request) -> str:
    lines = [request.prompt, f"  request: {request.id} ({request.kind})"]
    shown = (request.arguments or {}) | ({} if request.tool else request.details)
    lines += [f"  {name}: {to_json(value)}" for name, value in shown.items()]
    if request.kind == "form":
        lines.append(f"  fields: {', '.join((request.json_schema or {}).get('properties', ()))}")
    if audience := [*request.users, *(f"role {role}" for role in request.roles)]:
        lines.append(f"  for: {', '.join(audience)}")
    if request.expires_at:
        lines.append(f"  expires: {local_time(request.expires_at)}")
    return printable("\n".join(lines))


def print_request(request: Request) -> None:
    click.echo(describe_request(request))
    answer = f"answer {request.id} JSON" if request.kind == "form" else f"approve {request.id}"
    click.echo(f"  Answer with `perdure {answer}` or `perdure reject {request.id}`.")
    if request.roles:
        click.echo("  That takes a token with the role or, where there is no auth, `--role`.")


def print_outcome(run: Run, streamed: Iterable[str] = ()) -> None:
    """Leaves out output fields whose text has just been streamed."""
    seen = set(streamed)
    for name, value in (run.output or {}).items():
        if not (isinstance(value, str) and (not value or value in seen)):
            click.echo(printable(f"{name}: {value if isinstance(value, str) else to_json(value)}"))
    for request in run.requests:
        print_request(request)
    if problem := run.error or run.pause_reason:
        say(problem.message, fg="red")
    hint = {"failed": "retry", "paused": "resume"}.get(run.status)
    next_step = f" Go on with `perdure {hint} {run.id}`." if hint else ""
    if run.pause_reason and run.pause_reason.code == "code_mismatch":
        next_step = " It goes on when a worker with mended code starts."
    tokens = run.usage.input_tokens + run.usage.output_tokens
    cost = f" ({tokens:,} tokens)" if tokens else ""
    say(f"Run {run.id}: {run.status}{cost}.{next_step}", fg=_COLOURS.get(run.status), bold=True)


class Live:
    """Prints events as they come: text to standard output, progress to standard error."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._started: dict[str | None, datetime] = {}
        self._stream: str | None = None
        self._forms: set[str] = set()

    def show(self, event: Event) -> None:
        data, where = event.data, "/".join([*event.path, event.node or ""])
        if event.type == "token":
            self._text(data["stream"], data["text"], where)
        elif line := self._line(event, where):
            self.end_line()
            say(line[0], **line[1])

    def end_line(self) -> None:
        if self._stream is not None:
            self._stream = None
            click.echo()

    def _text(self, stream: str, text: str, where: str) -> None:
        if stream != self._stream:
            interleaved = self._stream is not None or stream in self.texts
            self.end_line()
            if interleaved:
                say(f"… {where}", dim=True)
        self._stream = stream
        self.texts[stream] = self.texts.get(stream, "") + text
        click.echo(printable(text), nl=False, file=sys.stdout)

    def _line(self, event: Event, where: str) -> tuple[str, dict[str, Any]] | None:
        data = event.data
        match event.type:
            case "node_started" | "tool_started":
                self._started[event.step] = event.at
                given = f" {clip(to_json(data['arguments']), 120)}" if "arguments" in data else ""
                again = f" (attempt {data['attempt']})" if data["attempt"] > 1 else ""
                return f"▸ {where}{given}{again}", {"fg": "cyan"}
            case "tool_finished" if data.get("error"):
                return f"✗ {where}: {clip(str(data['result']), 300)}", {"fg": "red"}
            case "node_finished" | "tool_finished":
                took = (event.at - self._started.pop(event.step, event.at)).total_seconds()
                return (f"✓ {where} ({took:.1f} s)", {"dim": True}) if took >= 1 else None
            case "step_failed" if "retry_in" in data:
                wait = f"Trying again in {data['retry_in']:g} s."
                return f"✗ {where}: {data['error']['message']} {wait}", {"fg": "yellow"}
            case "reset":
                self.texts.pop(data["stream"], None)
                return f"↺ {where} starts its text again. Ignore its text above.", {"fg": "yellow"}
            case "artifact":
                return f"◆ {where} made {data['name'] or 'an artifact'}", {"dim": True}
            case "request_opened" if data["kind"] == "form":
                self._forms.add(data["request_id"])
            case "request_closed":
                agreed = "answered" if data["request_id"] in self._forms else "approved"
                how = agreed if data.get("approved") else "refused"
                said = (
                    f"{how} by {data['by'] or 'someone'}" if data["status"] == "answered" else None
                )
                return f"• {where}: {said or data['status']}", {"dim": True}
            case "message":
                return f"✉ {clip(data['text'], 200)}", {"dim": True}
            case "signal_refused":
                return f"! signal {data['signal']} refused: {data['reason']}", {"fg": "yellow"}
        return None
