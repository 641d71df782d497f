"""Delta tables by location in Spark."""

from tests.support.spark import forget_delta_logs, rows


def create(spark, root, columns, clause="", **properties):
    """Return the table's name. Properties are given without their `delta.` prefix."""
    listed = ", ".join(f"'delta.{key}' = '{value}'" for key, value in properties.items())
    suffix = f"TBLPROPERTIES ({listed})" if listed else ""
    spark.sql(f"CREATE TABLE {name_of(root)} ({columns}) USING delta {clause} {suffix}")
    return name_of(root)


def name_of(root):
    return f"delta.`{root}`"


def fresh_rows(spark, root, columns="*", where="true"):
    forget_delta_logs(spark)
    return rows(spark, f"SELECT {columns} FROM {name_of(root)} WHERE {where}")


def spark_checkpoint(spark, root):
    forget_delta_logs(spark)
    delta = spark._jvm.org.apache.spark.sql.delta
    delta.DeltaLog.forTable(spark._jsparkSession, str(root)).checkpoint()
