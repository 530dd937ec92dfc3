"""The graphs' nodes and tools. Each runs as a Temporal activity."""
