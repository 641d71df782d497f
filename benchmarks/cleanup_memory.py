"""Peak memory of each deleting operation, on local tables of a million empty files.

Usage: python benchmarks/cleanup_memory.py [--files N] [--folder PATH]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tablewright.core.control import RunControl
from tablewright.core.delta.cleanup_log import cleanup_log
from tablewright.core.delta.create_checkpoint import create_checkpoint
from tablewright.core.delta.table import DeltaTable
from tablewright.core.delta.vacuum import vacuum
from tablewright.core.iceberg.catalogs.sql import SqlCatalog
from tablewright.core.iceberg.content_files import ContentFile
from tablewright.core.iceberg.create import create_table
from tablewright.core.iceberg.expire_snapshots import expire_snapshots
from tablewright.core.iceberg.remove_orphans import remove_orphan_files
from tablewright.core.iceberg.snapshots import staging
from tablewright.core.iceberg.specs import PartitionSpec
from tablewright.core.iceberg.table import IcebergTable
from tablewright.core.options.checkpoint import CheckpointOptions
from tablewright.core.options.cleanup_log import CleanupLogOptions
from tablewright.core.options.expire_snapshots import ExpireSnapshotsOptions
from tablewright.core.options.remove_orphans import RemoveOrphansOptions
from tablewright.core.options.vacuum import VacuumOptions
from tablewright.core.schema.declared import declared_schema
from tablewright.core.storage.files import Storage

COMMITS = 20
FILES_PER_FOLDER = 1000
NOW = {"older_than": "0s", "unsafe_retention": True}


def create_files(root, numbers):
    """Hard links to one empty file in each folder, which need no inode of their own."""
    names = []
    for number in numbers:
        folder = f"data/p={number // FILES_PER_FOLDER}"
        name = f"{folder}/00000-0-6f1c1b5e-0d5c-4a55-9f0e-{number:012}-00001.parquet"
        if number % FILES_PER_FOLDER == 0 or not names:
            (root / folder).mkdir(parents=True, exist_ok=True)
            first = root / name
            first.touch()
        else:
            os.link(first, f"{root}/{name}")
        names.append(name)
    return names


def batches(root, files):
    size = files // COMMITS
    return (create_files(root, range(at * size, (at + 1) * size)) for at in range(COMMITS))


def catalog(folder):
    return SqlCatalog("benchmark", f"sqlite:///{folder}/catalog.db", Storage())


def build_iceberg(folder, files):
    """All the files are appended, half are then dropped, and a tenth as many are orphans."""
    root, schema = folder / "iceberg", declared_schema("id long", "iceberg")
    table = create_table(catalog(folder), "db.t", str(root), schema, PartitionSpec(0, ()), {})
    for names in batches(root, files):

        def append(metadata, names=names):
            with staging(table.storage, metadata) as staged:
                staged.add(
                    ContentFile(
                        path=f"{root}/{name}", spec_id=0, partition=(), record_count=1, file_size=0
                    )
                    for name in names
                )
                return staged.commit("append")

        table.commit(append, RunControl())

    def drop_half(metadata):
        with staging(table.storage, metadata) as staged:
            del staged.manifests[::2]
            commit = staged.commit("delete")
            commit.updates[0]["snapshot"]["summary"] = {"operation": "delete"}
            return commit

    table.commit(drop_half, RunControl())
    create_files(root, range(files, files + files // 10))


def build_delta(folder, files):
    """All the files are added and checkpointed, and half are then removed."""
    root = folder / "delta"
    log = root / "_delta_log"
    log.mkdir(parents=True)

    def commit(version, actions):
        with open(log / f"{version:020}.json", "w") as output:
            output.writelines(f"{json.dumps(each, separators=(',', ':'))}\n" for each in actions)

    column = {"name": "id", "type": "long", "nullable": True, "metadata": {}}
    metadata = {
        "id": "benchmark",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": [column]}),
        "partitionColumns": [],
        "configuration": {},
    }
    protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    commit(0, [{"protocol": protocol}, {"metaData": metadata}])
    added = {"partitionValues": {}, "size": 0, "modificationTime": 1, "dataChange": True}
    removed = []
    for version, names in enumerate(batches(root, files), 1):
        commit(version, ({"add": {"path": name, **added}} for name in names))
        removed += names[::2]
    create_checkpoint(DeltaTable.open(Storage(), str(root)), CheckpointOptions(), RunControl())
    tombstone = {"deletionTimestamp": 1, "dataChange": True}
    commit(COMMITS + 1, ({"remove": {"path": name, **tombstone}} for name in removed))


OPERATIONS = {
    "remove-orphans": (remove_orphan_files, RemoveOrphansOptions, NOW),
    "expire-snapshots": (expire_snapshots, ExpireSnapshotsOptions, {"older_than": "0s"}),
    "vacuum": (vacuum, VacuumOptions, NOW),
    "cleanup-log": (cleanup_log, CleanupLogOptions, NOW),
}
BUILDERS = {"build-iceberg": build_iceberg, "build-delta": build_delta}


def measure(name, folder):
    operation, options, given = OPERATIONS[name]
    if operation in (vacuum, cleanup_log):
        table = DeltaTable.open(Storage(), str(folder / "delta"))
    else:
        table = IcebergTable.open(catalog(folder), "db.t")
    started = time.monotonic()
    parsed = options.parse({**given, "report_path": folder / "report.jsonl"})
    result = operation(table, parsed, RunControl())
    seconds = time.monotonic() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    mebibytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"| `{name}` | {result.deleted_files:,} | {mebibytes:.0f} MiB | {seconds:.0f} s |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, help="where to build the tables")
    parser.add_argument("--step", choices=[*BUILDERS, *OPERATIONS], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step in BUILDERS:
        BUILDERS[arguments.step](arguments.folder, arguments.files)
    elif arguments.step:
        measure(arguments.step, arguments.folder)
    else:
        print("| Operation | Files deleted | Peak RSS | Time |\n|---|---|---|---|", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            # A process for each step, so that no peak includes another's.
            for step in (*BUILDERS, *OPERATIONS):
                options = ["--files", str(arguments.files), "--folder", folder, "--step", step]
                subprocess.run([sys.executable, __file__, *options], check=True)


if __name__ == "__main__":
    main()
