"""Results do not depend on the host's time zone or locale, which only a new process takes on."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyiceberg.transforms import DayTransform

from tests.support import delta
from tests.support.cleanup import backdate
from tests.support.iceberg import Lake

ASCII_ONLY = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
# POSIX spellings, which need no zone database: 14 hours ahead of UTC, and 9.5 behind.
HOSTS = {
    "far east": {"TZ": "EAST-14", "LC_ALL": "C.UTF-8"},
    "far west": {"TZ": "WEST9:30", **ASCII_ONLY},
}
# Each side of midnight in UTC, which is one day on both hosts.
MOMENTS = [datetime(2025, 1, 30, 23, 30, tzinfo=UTC), datetime(2025, 1, 31, 0, 30, tzinfo=UTC)]
ROWS = pa.table({"ts": pa.array(MOMENTS, pa.timestamp("us", "UTC")), "país": ["Perú", "İ"]})

_RUN_EACH = """
import json, sys
from tablewright.cli.main import main
for sys.argv[1:] in json.loads(sys.argv[1]):
    print(main(), end="\\f")
"""


def run_on(host, *commands):
    """Each command's output and exit code, and what all of them wrote to standard error."""
    done = subprocess.run(
        [sys.executable, "-c", _RUN_EACH, json.dumps(commands, default=str)],
        env={**os.environ, **host},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    outputs = done.stdout.split("\f")[:-1]
    return [each[:-1] for each in outputs], [int(each[-1]) for each in outputs], done.stderr


@pytest.mark.parametrize("host", HOSTS)
def test_days_are_those_of_utc_and_files_are_read_as_utf_8(tmp_path, host):
    lake, root = Lake(tmp_path, ROWS.schema), tmp_path / "delta"
    lake.append(ROWS)
    lake.repartition(("ts", DayTransform(), "day"))
    write_deltalake(root, ROWS.slice(0, 1))
    write_deltalake(root, ROWS.slice(1), mode="append")
    migration = tmp_path / "add.yaml"
    migration.write_bytes("- {op: ADD_COLUMN, name: año, type: INT}".encode())
    iceberg = ["db.t", "--catalog", "test", "-c", f"uri={lake.uri}"]
    last_day = ["--where", "ts >= '2025-01-31'", "--rewrite-all", "--json"]

    (_, pruned, compacted, vacuumed, _, shown), codes, errors = run_on(
        HOSTS[host],
        ["compact", *iceberg, "--rewrite-all"],
        ["compact", *iceberg, *last_day],
        ["compact", root, *last_day],
        ["vacuum", root, "--older-than", "2025-01-31", "--json"],
        ["migrate", root, migration],
        ["inspect", root],
    )

    assert set(codes) == {0}, errors
    folders = sorted(Path(entry.data_file.file_path).parent.name for entry in lake.entries())
    assert folders == ["day=2025-01-30", "day=2025-01-31"]
    assert lake.rows("ts >= '2025-01-31T00:00:00+00:00'") == [(MOMENTS[1], "İ")]
    assert [json.loads(each)["rewritten_rows"] for each in (pruned, compacted)] == [1, 1]
    assert json.loads(vacuumed)["older_than"] == "2025-01-31T00:00:00.000+00:00"
    last_row = {"ts": MOMENTS[1], "país": "İ", "año": None}
    assert delta.read_rows(root, "ts >= '2025-01-31T00:00:00Z'") == [last_row]
    assert "año" in shown or "a\\xf1o" in shown


def test_a_live_file_is_no_orphan_where_the_locale_misspells_its_name(tmp_path):
    delta.commit(tmp_path, delta.protocol(), delta.metadata())
    added = delta.add_rows(tmp_path, {"id": [1]})["add"]
    (tmp_path / added["path"]).rename(tmp_path / "été.parquet")
    delta.commit(tmp_path, {"add": {**added, "path": "%C3%A9t%C3%A9.parquet"}})
    backdate(tmp_path)

    _, codes, errors = run_on(ASCII_ONLY, ["vacuum", tmp_path])

    assert delta.read_rows(tmp_path) == [{"id": 1}]
    # Some systems spell file names in UTF-8 whatever the locale.
    assert codes == [0] or "set PYTHONUTF8=1" in errors
