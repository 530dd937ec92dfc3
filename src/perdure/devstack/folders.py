"""Where the embedded stack keeps its programs and its data."""

import os
from pathlib import Path

import platformdirs

from perdure.errors import SetupError


def programs_cache() -> Path:
    # Root's own cache is closed to the unprivileged user that PostgreSQL runs as.
    if os.geteuid() == 0:
        return platformdirs.site_cache_path("perdure")
    return platformdirs.user_cache_path("perdure")


def stack_folder(home: Path) -> Path:
    """Holds all of a home's data and secrets, so that one mode bit keeps them private."""
    return home.expanduser().resolve() / "stack"


def make_private(folder: Path) -> None:
    fix = "Set PERDURE_HOME to a folder of your own."
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"Cannot create {folder}: {error.strerror}. {fix}") from error
    if folder.lstat().st_uid != os.geteuid():
        raise SetupError(f"{folder} belongs to another user. {fix}")


def write_atomically(path: Path, text: str) -> None:
    """Readers take no lock, and a crash must not leave half a file."""
    draft = path.with_suffix(".draft")
    draft.touch(mode=0o600)
    with draft.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
