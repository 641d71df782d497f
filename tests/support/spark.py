"""Reading values from Spark, and the writes that only Iceberg's Java API offers."""

import json
import math
import uuid


def rows(spark, query):
    """Return a query's rows as sorted tuples; structs are tuples too, and NaN equals NaN."""
    return sorted((comparable(row) for row in spark.sql(query).collect()), key=repr)


def comparable(value):
    if isinstance(value, tuple):
        return tuple(comparable(item) for item in value)
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, dict):
        return {key: comparable(value[key]) for key in sorted(value, key=repr)}
    if isinstance(value, bytearray):
        return bytes(value)
    if isinstance(value, float) and math.isnan(value):
        return "NaN"
    return value


def forget_delta_logs(spark):
    """Make Spark load every Delta table from storage again, as a new session would."""
    spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()


def java_table(spark, name):
    """Load ``catalog.db.table`` as an ``org.apache.iceberg.Table``."""
    return spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
        spark._jsparkSession, name
    )


def commit_equality_deletes(spark, name, keys, *, partition=None, spec_id=None):
    """Delete the rows that equal any of ``keys``: dicts of top-level column name to value.

    ``partition`` lists one value for each field of the spec (the current one unless ``spec_id``
    names another). Without it the delete is global, so the table needs an unpartitioned spec.
    Values are written as in Iceberg's JSON: ``7``, ``"eu"``, ``"2024-01-31"``.
    """
    iceberg = spark._jvm.org.apache.iceberg
    table = java_table(spark, name)
    schema = table.schema().select(_java_list(spark, keys[0]))
    spec = _choose_spec(table, partition, spec_id)
    field_ids = spark.sparkContext._gateway.new_array(spark._jvm.int, len(keys[0]))
    for position, column in enumerate(schema.columns()):
        field_ids[position] = column.fieldId()

    builder = iceberg.data.GenericFileWriterFactory.Builder(table)
    factory = builder.equalityFieldIds(field_ids).equalityDeleteRowSchema(schema).build()
    location = table.locationProvider().newDataLocation(f"{uuid.uuid4()}-deletes.parquet")
    output = iceberg.encryption.EncryptedFiles.plainAsEncryptedOutput(
        table.io().newOutputFile(location)
    )
    scope = None if partition is None else _record(iceberg, spec.partitionType(), partition)
    writer = factory.newEqualityDeleteWriter(output, spec, scope)
    for key in keys:
        writer.write(_generic_record(iceberg, schema, key))
    writer.close()
    table.newRowDelta().addDeletes(writer.toDeleteFile()).commit()


def _java_list(spark, items):
    java_list = spark._jvm.java.util.ArrayList()
    for item in items:
        java_list.add(item)
    return java_list


def _choose_spec(table, partition, spec_id):
    if spec_id is not None:
        return table.specs().get(spec_id)
    if partition is not None:
        return table.spec()
    unpartitioned = [spec for spec in table.specs().values() if spec.isUnpartitioned()]
    assert unpartitioned, "a global equality delete needs a table that has an unpartitioned spec"
    return unpartitioned[0]


def _record(iceberg, struct, values):
    # Py4J would box every small number as an Integer; Iceberg's parser follows the column's type.
    by_id = {field.fieldId(): value for field, value in zip(struct.fields(), values, strict=True)}
    return iceberg.SingleValueParser.fromJson(struct, json.dumps(by_id))


def _generic_record(iceberg, schema, key):
    columns = list(schema.columns())
    record = _record(iceberg, schema.asStruct(), [key[column.name()] for column in columns])
    for position, column in enumerate(columns):
        if column.type().toString().startswith(("date", "time")):
            value = iceberg.data.GenericDataUtil.internalToGeneric(
                column.type(), record.get(position)
            )
            record.set(position, value)
    return record
