"""Tells other processes where a home's API is served: in a file that is true while it is locked."""

import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from perdure.devstack.folders import make_private, stack_folder
from perdure.devstack.locks import try_lock


@contextmanager
def advertise_api(home: Path, url: str) -> Iterator[None]:
    folder = stack_folder(home)
    make_private(folder)
    with tempfile.NamedTemporaryFile("w", dir=folder, prefix="api-", suffix=".url") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(url)
        file.flush()
        yield


def advertised_api(folder: Path) -> str | None:
    for path in sorted(folder.glob("api-*.url")):
        with suppress(FileNotFoundError), path.open() as file:
            # An empty file is a new one, which its writer may not have locked yet.
            if url := file.read():
                if not try_lock(file, fcntl.LOCK_SH):
                    return url
                path.unlink()
    return None
