"""The one path by which a table's files are deleted, and its guards."""
