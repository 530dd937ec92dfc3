"""Logging for Perdure's long-running commands."""

import logging

from perdure.values import printable


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that a user's or a model's text cannot pass for a log line of its own.
        return printable(super().format(record)).replace("\n", "\n    ")


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Text("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("perdure").setLevel(logging.INFO)
