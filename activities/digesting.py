"""The digest's states and nodes."""

import operator
from itertools import islice
from typing import Annotated, Any

from pydantic import BaseModel, Field

from activities.files import text_of, walk
from perdure import Context

MAX_FILES = 20


class Folder(BaseModel):
    folder: str = Field("workflows", description=f"Its first {MAX_FILES} files are read.")


class Report(BaseModel):
    report: str = ""


class Digest(Folder, Report):
    paths: list[str] = []
    notes: Annotated[dict[str, str], operator.or_] = {}


class File(BaseModel):
    path: str


class FileNote(File):
    lines: int = 0
    notes: Annotated[dict[str, str], operator.or_] = {}  # shared with Digest, by its name


def find(state: Digest) -> dict[str, Any]:
    return {"paths": list(islice(walk(state.folder), MAX_FILES))}


def measure(state: FileNote) -> dict[str, Any]:
    return {"lines": len(text_of(state.path).splitlines())}


async def summarise(state: FileNote, ctx: Context) -> dict[str, Any]:
    summary = await ctx.generate(
        f"Sum up this file in one sentence.\n\n{text_of(state.path)[:4000]}"
    )
    return {"notes": {state.path: f"{state.lines} lines. {summary}"}}


def collate(state: Digest) -> dict[str, Any]:
    lines = [f"- {path}: {state.notes[path]}" for path in state.paths]
    return {"report": "\n".join([f"{len(lines)} files in {state.folder}", *lines])}
