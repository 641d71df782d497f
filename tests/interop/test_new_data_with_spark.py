"""Which of Spark's commits are new data."""

from tablewright import open_table


def reasons(spark, location, statements):
    table, found = open_table(location), {}
    for statement in statements:
        before = table.new_data().watermark
        spark.sql(statement).collect()
        result = table.new_data(before)
        found[statement] = result.reason if result.watermark != before else "no commit"
    return found


def test_sparks_iceberg_maintenance_is_not_new_data(spark, hadoop_warehouse):
    name = "hadoop.db.arrivals"
    spark.sql(
        f"CREATE TABLE {name} (id int, region string) USING iceberg PARTITIONED BY (region) "
        "TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')"
    )
    everything = "table => 'db.arrivals', options => map('rewrite-all', 'true')"
    expected = {
        f"INSERT INTO {name} VALUES (1, 'eu'), (2, 'eu'), (3, 'us')": "commit",
        f"INSERT INTO {name} VALUES (4, 'eu')": "commit",
        f"INSERT INTO {name} SELECT * FROM {name} WHERE id < 0": None,
        f"DELETE FROM {name} WHERE id = 1": "commit",
        f"CALL hadoop.system.rewrite_position_delete_files({everything})": None,
        "CALL hadoop.system.rewrite_manifests('db.arrivals')": None,
        f"CALL hadoop.system.rewrite_data_files({everything})": None,
        f"ALTER TABLE {name} ADD COLUMN note string": "no commit",
        f"DELETE FROM {name} WHERE region = 'us'": "commit",
        f"TRUNCATE TABLE {name}": "commit",
    }

    assert reasons(spark, hadoop_warehouse / "db/arrivals", expected) == expected


def test_sparks_delta_maintenance_is_not_new_data(spark, tmp_path):
    name = f"delta.`{tmp_path}`"
    spark.sql(
        f"CREATE TABLE {name} (id int, region string) USING delta PARTITIONED BY (region) "
        "TBLPROPERTIES ('delta.enableDeletionVectors' = 'true', "
        "'delta.columnMapping.mode' = 'name', 'delta.enableInCommitTimestamps' = 'true')"
    )
    expected = {
        f"INSERT INTO {name} VALUES (1, 'eu'), (3, 'us')": "commit",
        f"INSERT INTO {name} SELECT /*+ COALESCE(1) */ id, 'eu' FROM range(2, 5)": "commit",
        f"DELETE FROM {name} WHERE id = 2": "commit",
        f"OPTIMIZE {name}": None,
        f"ALTER TABLE {name} RENAME COLUMN region TO area": None,
    }

    assert reasons(spark, tmp_path, expected) == expected
    table = open_table(tmp_path)
    assert [table.has_partition(f"area = '{each}'") for each in ("us", "apac")] == [True, False]
    assert not table.is_idle("1h")
