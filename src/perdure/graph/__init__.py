"""What authors write with. Nothing here knows of Temporal or SQL."""
