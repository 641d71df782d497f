"""How long a policy takes over many small tables, and whether a second run finds work.

Usage: python benchmarks/fleet_assessment.py [--tables N] [--folder PATH]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ICEBERG_COMMITS = 6
DELTA_COMMITS = 12
ROWS_PER_COMMIT = 100
REPEATS = 3


def catalog_properties(folder):
    return {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}"}


def peer_catalog(folder):
    from pyiceberg.catalog import load_catalog

    return load_catalog("lake", **catalog_properties(folder))


def build(folder, tables):
    """Half are written by PyIceberg and half by deltalake, one small file to a commit."""
    import pyarrow as pa
    from deltalake import write_deltalake

    def rows(commit):
        ids = range(commit * ROWS_PER_COMMIT, (commit + 1) * ROWS_PER_COMMIT)
        return pa.table({"id": ids, "name": [f"row {number}" for number in ids]})

    catalog = peer_catalog(folder)
    catalog.create_namespace("db")
    for number in range(tables // 2):
        table = catalog.create_table(f"db.t{number}", rows(0).schema)
        for commit in range(ICEBERG_COMMITS):
            table.append(rows(commit))
        for commit in range(DELTA_COMMITS):
            write_deltalake(folder / "delta" / f"t{number}", rows(commit), mode="append")
    policy = {
        "catalogs": ["lake"],
        "delta_roots": [str(folder / "delta")],
        "defaults": {"expire_snapshots": True, "remove_orphans": True, "vacuum": True},
    }
    (folder / "policy.yaml").write_text(json.dumps(policy))


def list_files_with_peers(folder):
    """The least that an assessment needs: neither library has one."""
    from deltalake import DeltaTable

    catalog = peer_catalog(folder)
    for name in catalog.list_tables("db"):
        list(catalog.load_table(name).scan().plan_files())
    for location in (folder / "delta").iterdir():
        DeltaTable(location).get_add_actions()


def measure(title, command, repeats=1):
    """Each run is a new process, so its imports count."""
    seconds = []
    for _ in range(repeats):
        started = time.monotonic()
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        seconds.append(time.monotonic() - started)
    counts = json.loads(output)["counts"] if output else {}
    found = ", ".join(f"{count} {status}" for status, count in counts.items())
    print(f"| {title} | {statistics.median(seconds):.1f} s | {found} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=500)
    parser.add_argument("--folder", type=Path, help="where to build the tables")
    parser.add_argument("--peers", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peers:
        list_files_with_peers(arguments.folder)
        return
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder = Path(name).resolve()
        build(folder, arguments.tables)
        maintain = [Path(sys.executable).with_name("tablewright"), "maintain", "--json"]
        maintain += [f"-c{key}={value}" for key, value in catalog_properties(folder).items()]
        maintain.append(folder / "policy.yaml")
        peers = [sys.executable, __file__, "--peers", "--folder", folder]
        print("| Run | Time | Tables |\n|---|---|---|", flush=True)
        measure("PyIceberg and deltalake, only listing the files", peers, REPEATS)
        measure("Assessing (`--dry-run`)", [*maintain, "--dry-run"], REPEATS)
        measure("First run", maintain)
        measure("Second run", maintain)


if __name__ == "__main__":
    main()
