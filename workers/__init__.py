"""The worker's entry point: `python -m workers`."""
