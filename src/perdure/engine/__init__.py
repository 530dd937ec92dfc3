"""Running graphs on Temporal: the scheduler, its workflow, the activities and the worker."""
