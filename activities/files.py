"""Tools for the files under the worker's current folder. Hidden files are out of their reach."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from perdure import tool

MAX_RESULTS = 200
MAX_CHARACTERS = 100_000
_SKIPPED = {"__pycache__", "node_modules"}


def inside(path: str) -> Path:
    root = Path.cwd().resolve()
    resolved = (root / path).resolve()
    if not resolved.is_relative_to(root):
        raise ValueError(f"{path} is outside the project folder")
    if any(part.startswith(".") for part in resolved.relative_to(root).parts):
        raise ValueError(f"{path} is hidden")
    return resolved


def walk(folder: str) -> Iterator[str]:
    for entry in sorted(inside(folder).iterdir()):
        if entry.name.startswith(".") or entry.name in _SKIPPED or entry.is_symlink():
            continue
        path = str(entry.relative_to(Path.cwd().resolve()))
        if entry.is_dir():
            yield from walk(path)
        elif entry.is_file():
            yield path


def text_of(path: str) -> str:
    with inside(path).open(encoding="utf-8", errors="replace") as file:
        return file.read(MAX_CHARACTERS)


@tool
def list_files(folder: str = ".") -> list[str]:
    """List the first 200 files under a folder.

    Args:
        folder: Relative to the project folder.
    """
    return list(islice(walk(folder), MAX_RESULTS))


@tool
def read_file(path: str) -> str:
    """Read the first 100,000 characters of a text file."""
    return text_of(path)


@tool
def search_files(text: str, folder: str = ".") -> list[str]:
    """Find the first 200 lines that hold some text, ignoring case."""
    hits = (
        f"{path}:{number}: {line.strip()[:200]}"
        for path in walk(folder)
        for number, line in enumerate(text_of(path).splitlines(), 1)
        if text.casefold() in line.casefold()
    )
    return list(islice(hits, MAX_RESULTS))


@tool(confirm=True)
def write_file(path: str, content: str) -> str:
    """Write a text file, replacing it if it exists."""
    target = inside(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(content, encoding="utf-8")
    return f"Wrote {len(content)} characters to {path}"
