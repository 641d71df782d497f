"""The `tablewright` command: the same operations from a terminal."""
