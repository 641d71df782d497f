"""An Iceberg table in Spark's Hadoop catalog. In SQL, `$t` stands for its name."""

from tablewright.core.control import RunControl
from tablewright.core.iceberg.table import IcebergTable
from tablewright.core.storage.files import Storage
from tests.support.iceberg import compact_table
from tests.support.spark import rows

MERGE_ON_READ = {f"write.{verb}.mode": "merge-on-read" for verb in ("delete", "update", "merge")}
EVERY_TYPE = """
    id, concat('r', id % 3) AS region, id % 2 = 0 AS flag, cast(id AS int) AS small,
    CASE WHEN id % 50 = 7 THEN double('NaN') WHEN id % 11 != 0 THEN id / 4 END AS x,
    cast(id / 8 AS float) AS f, cast(id / 7 AS decimal(9, 2)) AS price,
    cast(id - 100 AS decimal(38, 10)) AS wide, date_add(date'1969-12-01', cast(id AS int)) AS day,
    timestamp_micros(id * 3600000001) AS ts, cast(timestamp_micros(id) AS timestamp_ntz) AS local,
    md5(cast(id AS string)) AS note, unhex(md5(cast(id % 5 AS string))) AS blob,
    if(id % 5 = 0, NULL, named_struct('a', id, 'b', array(id, NULL))) AS nested,
    if(id % 7 = 0, NULL, map(id, array(named_struct('k', 'v')))) AS lookup
"""


def every_type(start, end):
    return f"SELECT {EVERY_TYPE} FROM range({start}, {end}, 1, 1)"


class SparkTable:
    def __init__(self, spark, warehouse, name):
        self.spark, self.name = spark, f"hadoop.db.{name}"
        self.location = str(warehouse / "db" / name)

    def sql(self, *statements):
        for statement in statements:
            self.spark.sql(statement.replace("$t", self.name))

    def create(self, definition, version, query="", **properties):
        merge_on_read = MERGE_ON_READ if version > 1 else {}
        properties = {"format-version": version, **merge_on_read, **properties}
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
        self.sql(f"CREATE TABLE $t {definition} TBLPROPERTIES ({listed}) {query}")

    def rows(self, query="SELECT * FROM $t"):
        return rows(self.spark, query.replace("$t", self.name))

    def compact(self, meanwhile=None, **options):
        pending = [meanwhile] if meanwhile else []
        control = RunControl(on_progress=lambda _: pending and pending.pop()())
        table = IcebergTable.open_location(Storage(), self.location)
        return compact_table(table, control, **{"rewrite_all": True, **options})
