import pytest

from tablewright.core.control import RunControl
from tablewright.core.errors import CorruptTableError, StorageError
from tablewright.core.health.findings import MAX_LISTED, Findings
from tablewright.core.storage.files import Storage


def test_a_lost_folder_is_counted_whole_but_listed_in_part(tmp_path):
    findings = Findings()
    lost = [(str(tmp_path / f"{number}.parquet"), 1) for number in range(MAX_LISTED + 7)]

    findings.check_sizes(Storage(), lost, RunControl())

    result = findings.result("t", "delta", deep=False, live_rows=None)
    assert (result.ok, result.problem_count) == (False, MAX_LISTED + 7)
    assert len(result.problems) == MAX_LISTED


def test_only_a_recorded_size_can_be_wrong(tmp_path):
    file, findings = tmp_path / "file", Findings()
    file.write_bytes(b"abc")

    findings.check_sizes(Storage(), [(str(file), size) for size in (3, None, 4)], RunControl())

    assert [problem.message for problem in findings.problems] == [f"{file} has 3 bytes, not 4."]


def test_damage_is_noted_once_and_an_outage_is_no_finding():
    findings = Findings()
    for _ in range(2):
        with findings.noting_damage():
            raise CorruptTableError("It is torn.")
    with pytest.raises(StorageError), findings.noting_damage():
        raise StorageError("The store is down.")

    assert [problem.kind for problem in findings.problems] == ["unreadable"]
