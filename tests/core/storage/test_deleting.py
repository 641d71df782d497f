import uuid

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tablewright.core.storage.files import NameTakenError, Storage
from tests.support.fsspec_store import FsspecStore


@pytest.fixture(params=["local", "memory"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "local" else f"memory://{uuid.uuid4()}/t"


@pytest.fixture
def storage():
    return Storage(stores={"memory": FsspecStore(MemoryFileSystem())})


def names(storage, folder):
    return {
        file.location.removeprefix(f"{folder}/") for file in storage.list(folder, recursive=True)
    }


def test_names_that_look_like_patterns_are_deleted_literally(storage, folder):
    for name in ("a1.parquet", "a[1].parquet", "*", "p/b"):
        storage.write(f"{folder}/{name}", b"x")

    assert storage.delete_many([f"{folder}/a[1].parquet", f"{folder}/*", f"{folder}/gone"]) == {}
    assert names(storage, folder) == {"a1.parquet", "p/b"}


def test_a_folder_is_never_deleted_with_its_files(storage, folder):
    storage.write(f"{folder}/p/b", b"x")

    storage.delete_many([f"{folder}/p"])

    assert names(storage, folder) == {"p/b"}


def test_one_failure_does_not_stop_the_rest(tmp_path, storage):
    (tmp_path / "folder").mkdir()
    files = [tmp_path / str(number) for number in range(600)]
    for file in files:
        file.touch()

    failures = storage.delete_many(map(str, [tmp_path / "folder", *files]))

    assert list(failures) == [str(tmp_path / "folder")]
    assert names(storage, str(tmp_path)) == set()


def test_a_name_is_created_once_and_listed_with_its_time(storage, folder):
    storage.create_if_absent(f"{folder}/v1", b"first")
    with pytest.raises(NameTakenError):
        storage.create_if_absent(f"{folder}/v1", b"second")

    [file] = storage.list(folder)
    assert (storage.read(file.location), file.size) == (b"first", 5)
    assert file.modified_ms > 1_600_000_000_000
