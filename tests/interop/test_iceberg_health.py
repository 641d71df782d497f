"""Manifest rewrites and verification, on tables that Spark wrote."""

import pytest

from tablewright import open_table
from tests.support.spark import commit_equality_deletes
from tests.support.spark_iceberg import SparkTable, every_type

ENTRIES = """
    SELECT data_file.file_path, data_file.content_offset, snapshot_id, sequence_number,
        file_sequence_number, data_file.lower_bounds
    FROM $t.entries WHERE status < 2
"""


@pytest.fixture
def table(spark, hadoop_warehouse, request):
    return SparkTable(spark, hadoop_warehouse, f"health_{abs(hash(request.node.name))}")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_healthy_table_verifies_and_keeps_its_entries_through_a_manifest_rewrite(table, version):
    partitioning = "PARTITIONED BY (region, month(day), bucket(2, note))"
    table.create(f"USING iceberg {partitioning}", version, f"AS {every_type(0, 60)}")
    table.sql(
        f"INSERT INTO $t {every_type(60, 90)}",
        "ALTER TABLE $t CREATE TAG before_deletes",
        "DELETE FROM $t WHERE id % 9 = 1",
        "ALTER TABLE $t DROP PARTITION FIELD bucket(2, note)",
        f"INSERT INTO $t {every_type(90, 95)}",
        f"INSERT INTO $t {every_type(95, 99)}",
        "CALL hadoop.system.compute_table_stats(table => '$t', columns => array('id'))",
    )
    if version > 1:
        keys = [{"id": 3}]
        commit_equality_deletes(table.spark, table.name, keys, partition=["r0", -1], spec_id=1)
    query = "SELECT *, _row_id FROM $t" if version == 3 else "SELECT * FROM $t"
    ours, rows, entries = open_table(table.location), table.rows(query), table.rows(ENTRIES)
    verified = ours.verify(deep=True)
    assert (verified.problems, verified.live_rows) == ([], len(rows))

    result = ours.rewrite_manifests()

    assert result.rewritten_manifests > result.added_manifests
    assert table.rows(query) == rows
    kept = table.rows(ENTRIES)
    assert [entry for entry in entries if entry in kept] == kept
    assert len(entries) - len(kept) == result.removed_delete_files == (version > 1)
    assert table.rows(f"{query} WHERE region = 'r1'") == [row for row in rows if row[1] == "r1"]
    table.sql(f"INSERT INTO $t {every_type(99, 102)}")
    assert ours.verify(deep=True).problems == []
    if version == 3:
        assert table.rows("SELECT count(*) = count(DISTINCT _row_id) FROM $t") == [(True,)]


def test_a_manifest_rewrite_just_after_an_upgrade_gives_every_row_its_own_id(table):
    table.create("USING iceberg PARTITIONED BY (id)", 2, "AS SELECT id FROM range(2, 5)")
    table.sql(
        "INSERT INTO $t VALUES (1)", "ALTER TABLE $t SET TBLPROPERTIES ('format-version' = 3)"
    )

    open_table(table.location).rewrite_manifests()

    table.sql("INSERT INTO $t VALUES (0)")
    assert table.rows("SELECT count(*), count(DISTINCT _row_id) FROM $t") == [(5, 5)]


def test_a_healthy_delta_table_verifies(spark, tmp_path):
    properties = "'delta.enableDeletionVectors' = true, 'delta.columnMapping.mode' = 'name'"
    name = f"delta.`{tmp_path}`"
    definition = f"USING delta PARTITIONED BY (region) TBLPROPERTIES ({properties})"
    spark.sql(f"CREATE TABLE {name} {definition} AS {every_type(0, 60)}")
    spark.sql(f"DELETE FROM {name} WHERE id % 9 = 1")

    result = open_table(tmp_path).verify(deep=True)

    assert (result.problems, result.live_rows) == ([], spark.table(name).count())
