import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from tablewright.core.errors import MissingFileError, UnsupportedFeatureError
from tablewright.core.storage.files import NameTakenError, Storage


@pytest.fixture
def storage():
    return Storage()


@pytest.mark.parametrize("name", ["p=a%2Fb", "a b+é", "a[1]*?#", "x::y", "~"])
def test_names_are_literal_under_every_spelling_of_a_local_path(storage, tmp_path, name):
    storage.write(f"file:{tmp_path}/{name}/f", b"abc")

    assert (tmp_path / name / "f").read_bytes() == b"abc"
    for folder in (str(tmp_path), f"file://{tmp_path}", f"file://localhost{tmp_path}"):
        assert storage.read(f"{folder}/{name}/f", 1, 1) == b"b"
        assert [f.location for f in storage.list(folder, recursive=True)] == [f"{folder}/{name}/f"]


def test_one_of_many_racing_creators_wins_and_its_content_stays(storage, tmp_path):
    def create(writer):
        try:
            storage.create_if_absent(f"{tmp_path}/log/1", bytes([writer]) * 10_000)
        except NameTakenError:
            return []
        return [writer]

    with ThreadPoolExecutor(8) as pool:
        (winner,) = [writer for won in pool.map(create, range(32)) for writer in won]

    assert [path.read_bytes() for path in (tmp_path / "log").iterdir()] == [
        bytes([winner]) * 10_000
    ]


@pytest.mark.parametrize("method", ["open_output", "open_atomic"])
def test_an_interrupted_write_leaves_nothing(storage, tmp_path, method):
    def write_half():
        with getattr(storage, method)(f"{tmp_path}/f") as output:
            output.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert list(tmp_path.iterdir()) == []


def test_a_listing_does_not_follow_links_to_folders(storage, tmp_path):
    storage.write(f"{tmp_path}/outside/f", b"")
    (tmp_path / "table").mkdir()
    (tmp_path / "table" / "link").symlink_to(tmp_path / "outside")

    assert list(storage.list(f"{tmp_path}/table", recursive=True)) == []


def test_failures_name_the_file(storage, tmp_path):
    with pytest.raises(MissingFileError, match=f"{tmp_path}/absent"):
        storage.read(f"{tmp_path}/absent")
    with pytest.raises(UnsupportedFeatureError, match="hdfs"):
        storage.read("hdfs:///warehouse/t")


@pytest.mark.parametrize("write", [Storage.write, Storage.create_if_absent, Storage.replace])
def test_a_written_file_and_its_new_folders_would_survive_a_power_cut(
    storage, tmp_path, monkeypatch, write
):
    file, synced = tmp_path / "folder/file", {}

    def fsync(descriptor):
        status = os.fstat(descriptor)
        is_folder = stat.S_ISDIR(status.st_mode)
        synced[status.st_ino] = os.listdir(descriptor) if is_folder else status.st_size

    monkeypatch.setattr(os, "fsync", fsync)
    write(storage, str(file), b"abc")

    assert synced[file.stat().st_ino] == 3
    assert "file" in synced[file.parent.stat().st_ino]
    assert "folder" in synced[tmp_path.stat().st_ino]
