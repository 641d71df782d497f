"""No path in a table's metadata makes any operation delete outside the table."""

import gzip
import json
import shutil

import pytest
from msgspec.structs import replace

from tablewright import open_table
from tests.support import delta
from tests.support.cleanup import backdate, edit_metadata, expire, plant, remove_orphans
from tests.support.iceberg import Lake, local_path

# Ways to name the file `outside/NAME`, or to seem to, from a table beside that folder.
SPELLINGS = (
    "{outside}/{name}",
    "file://{outside}/{name}",
    "file://localhost{outside}/{name}",
    "{root}/../outside/{name}",
    "file:{root}/data/../../outside/{name}",
    "{root}/%2e%2e/outside/{name}",
    "{root}/..%2Foutside%2F{name}",
    "{root}/..\\outside\\{name}",
    "{root}/link/{name}",
    "{root}/link/../outside/{name}",
    "{root}-old/{name}",
    "../outside/{name}",
    "hdfs://{outside}/{name}",
    "hdfs://{root}/link/{name}",
)


class Neighbours:
    def __init__(self, root):
        self.root, self.outside = root, root.parent / "outside"
        self._folders = (self.outside, root.with_name(f"{root.name}-old"))
        self._planted = {}
        self.outside.mkdir(parents=True)
        root.mkdir(exist_ok=True)
        (root / "link").symlink_to(self.outside)

    def locations(self, suffix, content=b"x"):
        """A file of its own for each spelling, so that none hides behind another."""
        found = []
        for spelling in SPELLINGS:
            name = f"{len(self._planted):05}-a{suffix}"
            self._planted |= {
                plant(each / name, content=content): content for each in self._folders
            }
            found.append(spelling.format(root=self.root, outside=self.outside, name=name))
        return found

    def are_intact(self):
        return all(
            file.exists() and file.read_bytes() == data for file, data in self._planted.items()
        )


@pytest.fixture
def lake(tmp_path, monkeypatch):
    lake = Lake(tmp_path)
    lake.append((1, "eu", "a"))
    lake.neighbours = Neighbours(tmp_path / "db/t")
    monkeypatch.chdir(tmp_path / "db/t")
    return lake


def test_expiry_leaves_foreign_data_and_statistics(lake):
    own = lake.describe(plant(lake.folder / "db/t/data/own.parquet"), 1)
    foreign = lake.neighbours.locations(".parquet")
    files = [own, *(replace(own, path=path) for path in foreign)]
    lake.commit(*files)
    described = {
        "snapshot-id": lake.theirs.current_snapshot().snapshot_id,
        "file-size-in-bytes": 1,
        "file-footer-size-in-bytes": 1,
        "blob-metadata": [],
    }
    lake.commit(remove=files)
    statistics = [{**described, "statistics-path": p} for p in lake.neighbours.locations(".stats")]
    edit_metadata(lake, lambda document: document.update(statistics=statistics))

    expire(lake.open(), older_than="0s")

    assert not local_path(own.path).exists()
    assert lake.neighbours.are_intact()
    assert lake.rows() == [(1, "eu", "a")]


def test_expiry_leaves_a_foreign_manifest_list(lake):
    content = local_path(lake.theirs.current_snapshot().manifest_list).read_bytes()
    lists = [
        path for path in lake.neighbours.locations(".avro", content) if local_path(path).exists()
    ]

    def add_old_snapshots(document):
        (head,) = document["snapshots"]
        document["snapshots"] += [
            {**head, "snapshot-id": id_, "manifest-list": path} for id_, path in enumerate(lists, 1)
        ]

    edit_metadata(lake, add_old_snapshots)

    assert expire(lake.open(), older_than="0s").expired_snapshots == len(lists) > 5
    assert lake.neighbours.are_intact()


def test_a_commit_leaves_foreign_files_that_drop_out_of_the_metadata_log(lake):
    own = local_path(lake.theirs.metadata.metadata_log[0].metadata_file)
    foreign = lake.neighbours.locations(".metadata.json")

    def log_them(document):
        document["metadata-log"][:0] = [{"metadata-file": p, "timestamp-ms": 1} for p in foreign]
        document["properties"]["write.metadata.delete-after-commit.enabled"] = "true"
        document["properties"]["write.metadata.previous-versions-max"] = "1"

    edit_metadata(lake, log_them)

    lake.compact(rewrite_all=True)

    assert not own.exists()
    assert lake.neighbours.are_intact()


def test_a_journal_cannot_name_foreign_files(lake):
    own = plant(lake.folder / "db/t/data/own.parquet")
    header = {"journal_version": 1, "table_uuid": str(lake.theirs.metadata.table_uuid)}
    files = ([path, "data", 1] for path in (*lake.neighbours.locations(".parquet"), str(own)))
    journal = gzip.compress("\n".join(map(json.dumps, (header, *files))).encode())
    plant(lake.folder / "db/t/metadata/_tablewright/expiry-1.jsonl.gz", content=journal)

    expire(lake.open())

    assert not own.exists()
    assert lake.neighbours.are_intact()


def test_orphan_removal_follows_no_link_and_no_configured_folder(lake):
    own, (target, *_) = plant(lake.folder / "db/t/own"), lake.neighbours.locations(".parquet")
    (lake.folder / "db/t/data/linked.parquet").symlink_to(target)
    outside = {"write.data.path": f"{lake.folder}/db/t/../outside"}
    edit_metadata(lake, lambda document: document["properties"].update(outside))

    remove_orphans(lake.open())

    assert not own.exists()
    assert lake.neighbours.are_intact()


@pytest.fixture
def beside_delta(tmp_path):
    neighbours = Neighbours(tmp_path / "table")
    delta.commit(neighbours.root, delta.protocol(readers=["deletionVectors"]), delta.metadata())
    return neighbours


def test_vacuum_leaves_foreign_data_vectors_and_change_data(beside_delta):
    root, own = beside_delta.root, plant(beside_delta.root / "own.parquet")
    vector = {"storageType": "p", "offset": 1, "sizeInBytes": 1, "cardinality": 1}
    paths = zip(*map(beside_delta.locations, (".parquet", ".bin", ".cdc")), strict=True)
    for data, bitmap, changes in paths:
        deleted = {"deletionVector": {**vector, "pathOrInlineDv": bitmap}}
        delta.commit(root, delta.add(data, **deleted), {"cdc": delta.add(changes)["add"]})
        delta.commit(root, delta.remove(data, deletionTimestamp=1, **deleted))
    backdate(root / "_delta_log")

    assert open_table(root).vacuum().sample == [str(own)]
    assert beside_delta.are_intact()


@pytest.mark.parametrize("folder", ["_sidecars", "_staged_commits"])
def test_log_cleanup_deletes_nothing_through_a_linked_folder(beside_delta, folder):
    root = beside_delta.root
    beside_delta.locations(".parquet")
    staged = plant(beside_delta.outside / f"{0:020}.uuid.json")
    (root / "_delta_log" / folder).symlink_to(beside_delta.outside)
    delta.commit(root, delta.add_rows(root, {"id": [1]}))
    delta.checkpoint(root)
    backdate(root / "_delta_log")

    assert open_table(root).cleanup_log().sample == [str(delta.commit_file(root, 0))]
    assert staged.exists()
    assert beside_delta.are_intact()


def test_old_plans_are_not_removed_through_a_linked_folder(beside_delta):
    root = beside_delta.root
    delta.commit(root, delta.add_rows(root, {"id": [1]}))
    first = open_table(root).plan_compaction(rewrite_all=True).plan_id
    (folder,) = root.rglob(first)
    moved = shutil.move(folder, beside_delta.outside)
    folder.symlink_to(moved)
    backdate(beside_delta.outside)

    open_table(root).plan_compaction(rewrite_all=True)

    assert (folder / "plan.json").exists()
