"""Iceberg's Java API through Spark's gateway, on file-system tables that we open too."""

import json

from tablewright.core.iceberg.table import IcebergTable
from tablewright.core.schema.declared import declared_schema
from tablewright.core.schema.iceberg_json import schema_to_json
from tablewright.core.storage.files import Storage


def open_folder(folder):
    return IcebergTable.open_location(Storage(), str(folder))


class Java:
    def __init__(self, spark):
        self.iceberg = spark._jvm.org.apache.iceberg
        self._tables = self.iceberg.hadoop.HadoopTables(spark._jsc.hadoopConfiguration())

    def schema(self, columns):
        document = schema_to_json(declared_schema(columns, "iceberg"))
        return self.iceberg.SchemaParser.fromJson(json.dumps(document))

    def type(self, spelling):
        return self.schema(f"c {spelling}").findType("c")

    def create(self, folder, columns, version, properties=None):
        settings = {"format-version": str(version), **(properties or {})}
        unpartitioned = self.iceberg.PartitionSpec.unpartitioned()
        return self._tables.create(self.schema(columns), unpartitioned, settings, str(folder))

    def load(self, folder):
        return self._tables.load(str(folder))

    def metadata(self, folder):
        """The table's metadata as Java understands it and would write it again."""
        current = self.load(folder).operations().current()
        return json.loads(self.iceberg.TableMetadataParser.toJson(current))
