"""Opens a table, says so, and then commits one table property for each word of its input."""

import ast
import sys
from contextlib import suppress

from tablewright import open_table
from tablewright.errors import CommitConflictError

if __name__ == "__main__":
    name, opening = ast.literal_eval(sys.argv[1])
    table = open_table(name, **opening)
    table.migrate_schema(set_properties={"warm": "up"}, dry_run=True)
    print("ready", flush=True)
    for key in input().split():
        for _ in range(20):
            with suppress(CommitConflictError):
                table.migrate_schema(set_properties={key: "set"})
                break
        else:
            sys.exit(f"{key} was never committed")
