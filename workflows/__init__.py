"""The graphs. Each module-level graph here is a Temporal workflow type."""
