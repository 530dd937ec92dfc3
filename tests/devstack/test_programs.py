import sys

import pytest

from perdure.devstack import programs, temporal_cli
from perdure.errors import SetupError


async def test_without_the_extra_the_error_names_both_fixes(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "programs_cache", lambda: tmp_path)
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SetupError, match=r"perdure\[embedded\].*TEMPORAL_ADDRESS"):
        await temporal_cli()


async def test_a_failed_install_says_why(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(programs, "programs_cache", lambda: tmp_path / "file" / "cache")
    with pytest.raises(SetupError, match=r"Could not install.*Not a directory"):
        await temporal_cli()
