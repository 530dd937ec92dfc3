"""Starting, answering, steering and following runs: written once for Python, CLI, HTTP and A2A."""
