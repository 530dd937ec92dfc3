"""PostgreSQL. Each module holds the SQL for one noun, as functions over a connection."""
