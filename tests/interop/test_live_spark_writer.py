"""Spark merges and deletes while we compact and clean up without pause, and no row goes astray."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from tablewright import RunControl, open_table
from tablewright.core.iceberg.table import IcebergTable
from tablewright.core.storage.files import Storage
from tablewright.errors import CommitConflictError
from tests.support import delta_spark
from tests.support.soak import SEED, SOAK
from tests.support.spark import forget_delta_logs, rows
from tests.support.spark_iceberg import SparkTable

# A statement on a Delta table takes Spark several times as long.
STATEMENTS = {"iceberg": 30, "delta": 12} if SOAK else {"iceberg": 5, "delta": 2}
SPARE_STATEMENTS = 20
IDS = range(60)
COLUMNS = "id bigint, region int, amount bigint"
# How Spark says that its statement lost to one of our commits, and changed nothing.
SPARK_CONFLICTS = ("ValidationException", "CommitFailedException", "DELTA_CONCURRENT")
# A file's modification time comes from a coarser clock than ours.
CLOCK_SLACK = 0.05


class Writer:
    """Runs each statement until it commits, and applies it to `model`."""

    def __init__(self, spark, name):
        self._spark, self._name, self._random = spark, name, random.Random(SEED)
        self.model = {}
        self.counts = Counter()
        self.busy_since = time.time()
        self.begun = 0

    def merge(self, ids, amount):
        """Deletes the matched rows whose id is a multiple of five, and upserts the others."""
        values = ", ".join(f"({id_}L, {id_ % 3}, {amount}L)" for id_ in ids)
        self._run(
            f"MERGE INTO {self._name} t USING (VALUES {values} AS s(id, region, amount)) s "
            "ON t.id = s.id WHEN MATCHED AND s.id % 5 = 0 THEN DELETE "
            "WHEN MATCHED THEN UPDATE SET amount = t.amount + s.amount "
            "WHEN NOT MATCHED THEN INSERT *"
        )
        for id_ in ids:
            if id_ in self.model and id_ % 5 == 0:
                del self.model[id_]
            else:
                self.model[id_] = self.model.get(id_, 0) + amount

    def delete(self, ids):
        self._run(f"DELETE FROM {self._name} WHERE id IN ({', '.join(map(str, ids))})")
        for id_ in ids:
            self.model.pop(id_, None)

    def step(self, number):
        if number % 2:
            self.delete(self._random.sample(sorted(self.model), 2))
        else:
            self.merge(self._random.sample(IDS, 6), number + 1)

    def check(self):
        expected = [(id_, id_ % 3, amount) for id_, amount in sorted(self.model.items())]
        assert sorted(rows(self._spark, f"SELECT * FROM {self._name}")) == expected

    def _run(self, statement):
        self.begun += 1
        for _ in range(20):
            self.busy_since = time.time()
            # A cached snapshot may rest on log files from long before the statement.
            forget_delta_logs(self._spark)
            try:
                self._spark.sql(statement)
            except Exception as error:
                if not any(name in str(error) for name in SPARK_CONFLICTS):
                    raise
                self.counts["Spark statements run again"] += 1
            else:
                self.counts["Spark statements"] += 1
                return
        pytest.fail(f"Compaction starved this statement: {statement}")


def snapshot_times(table):
    metadata = IcebergTable.open_location(Storage(), table.name).metadata
    return [snapshot.timestamp_ms for snapshot in metadata.snapshots.values()]


class Maintainer:
    """Compacts and cleans up, round after round, until `stop`."""

    def __init__(self, location, writer):
        self._table, self._writer = open_table(location), writer
        self._stopped = threading.Event()
        self._checkpoints = [(0, 0)]
        self.stop = self._stopped.set
        self.counts = Counter()

    @property
    def has_retried(self):
        return self.counts["groups planned again"] > 0

    def run(self):
        while not self._stopped.wait(0.1):
            with suppress(CommitConflictError):
                is_due = not self.has_retried or self.counts["compactions"] % 3 == 0
                self.compact(wait_for_spark=is_due)
            with suppress(CommitConflictError):
                self.clean_up(self._writer.busy_since - CLOCK_SLACK)

    def compact(self, *, wait_for_spark):
        """We are so much quicker that, unless we wait, Spark would lose every race."""
        pending = [self._await_a_statement] if wait_for_spark else []
        control = RunControl(on_progress=lambda _: pending and pending.pop()())
        result = self._table.compact(min_input_files=2, delete_file_threshold=1, control=control)
        self.counts["compactions"] += bool(result.commits)
        self.counts["groups planned again"] += result.retried_file_groups

    def clean_up(self, cutoff):
        """Takes all that is older than Spark's running statement."""
        table, age = self._table, {"older_than": datetime.fromtimestamp(cutoff, UTC)}
        if table.format == "iceberg":
            table.rewrite_manifests()
            # An old snapshot that has only just been superseded may be the one that Spark reads.
            newer = [ms for ms in snapshot_times(table) if ms >= cutoff * 1000]
            expired = table.expire_snapshots(**age, retain_last=len(newer) + 2)
            orphans = table.remove_orphan_files(**age, unsafe_retention=True, max_delete_ratio=1)
            deleted = expired.deleted_files + orphans.deleted_files
        else:
            begun = time.time() - CLOCK_SLACK
            table.create_checkpoint()
            self._checkpoints.append((begun, time.time()))
            deleted = table.vacuum(**age, unsafe_retention=True).deleted_files
            # Spark reads the log from a checkpoint that was there when its statement began.
            seen = max(begun for begun, ended in self._checkpoints if ended < cutoff)
            log_age = datetime.fromtimestamp(seen, UTC)
            deleted += table.cleanup_log(older_than=log_age, unsafe_retention=True).deleted_files
        self.counts["files deleted by cleanup"] += deleted

    def _await_a_statement(self):
        """One that has yet to begin, since a running one may have committed before our plan."""
        writer, before = self._writer, self._writer.begun
        while writer.counts["Spark statements"] <= before and not self._stopped.wait(0.02):
            pass


@pytest.fixture(params=["iceberg-2", "iceberg-3", "delta"])
def table(request, spark, hadoop_warehouse, tmp_path):
    """Its name in Spark, and its location."""
    format_, _, version = request.param.partition("-")
    if format_ == "delta":
        root, features = tmp_path / "t", {"enableDeletionVectors": True, "enableRowTracking": True}
        return delta_spark.create(spark, root, COLUMNS, "PARTITIONED BY (region)", **features), root
    table = SparkTable(spark, hadoop_warehouse, f"live_{version}")
    table.create(f"({COLUMNS}) USING iceberg PARTITIONED BY (region)", int(version))
    return table.name, table.location


def test_sparks_merges_and_deletes_survive_continuous_maintenance(spark, table, tally):
    name, location = table
    writer = Writer(spark, name)
    writer.merge(IDS[:45], 1)
    maintainer = Maintainer(location, writer)
    wanted = STATEMENTS[open_table(location).format]

    with ThreadPoolExecutor(1) as pool:
        maintenance = pool.submit(maintainer.run)
        try:
            for number in range(wanted + SPARE_STATEMENTS):
                writer.step(number)
                writer.check()
                if maintenance.done() or (number + 1 >= wanted and maintainer.has_retried):
                    break
        finally:
            maintainer.stop()
        maintenance.result()
    maintainer.compact(wait_for_spark=False)
    maintainer.clean_up(time.time())

    forget_delta_logs(spark)
    writer.check()
    assert open_table(location).verify(deep=True).problems == []
    counts = writer.counts + maintainer.counts
    assert maintainer.has_retried
    assert counts["files deleted by cleanup"]
    for what, count in counts.items():
        tally(f"live Spark writer: {what}", count)
