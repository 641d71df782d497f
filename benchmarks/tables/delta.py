"""Delta tables, with logs written line by line. Each builder returns the table's digest."""

import json
import random
import time
import uuid
from collections import Counter
from decimal import Decimal
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.compute as pc

import tablewright
from benchmarks import digests
from benchmarks.place import CODEC
from benchmarks.tables import lineitem


class Log:
    def __init__(self, place):
        self.root = Path(place.location)
        self._version = 0
        (self.root / "_delta_log").mkdir(parents=True)
        plain = pa.schema(field.remove_metadata() for field in lineitem.SCHEMA)
        metadata = {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": deltalake.Schema.from_arrow(plain).to_json(),
            "partitionColumns": [lineitem.PARTITION],
            "configuration": {"delta.parquet.compression.codec": CODEC},
            "createdTime": _now(),
        }
        protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
        self.commit([{"protocol": protocol}, {"metaData": metadata}])

    def commit(self, actions):
        lines = [{"commitInfo": {"timestamp": _now(), "operation": "WRITE"}}, *actions]
        text = "".join(f"{_compact(line)}\n" for line in lines)
        (self.root / "_delta_log" / f"{self._version:020}.json").write_text(text)
        self._version += 1


def small_files(place, scale):
    log, digest, adds = Log(place), Counter(), []
    for number, rows in enumerate(lineitem.slices(scale, 300 * scale), 1):
        digest.update(digests.of_rows(rows))
        for value, part in lineitem.by_partition(rows):
            stored = part.drop_columns(lineitem.PARTITION)
            data = lineitem.as_parquet(stored)
            add = _add(value, len(data), _statistics(stored))
            (log.root / add["path"]).parent.mkdir(exist_ok=True)
            (log.root / add["path"]).write_bytes(data)
            adds.append({"add": add})
        if number % scale == 0:
            log.commit(adds)
            adds = []
    return digest


def long_log(place, scale, checkpointed=False):
    """Each commit adds files and removes a twentieth as many. The files do not exist."""
    log, generator, earlier = Log(place), random.Random(0), []
    for number in range(1010 if checkpointed else 1000):
        if checkpointed and number == 1000:
            # deltalake needs over 2 GiB for each million files.
            opened = deltalake.DeltaTable if scale == 1 else tablewright.open_table
            opened(place.location).create_checkpoint()
        adds = [_imagined_add(generator) for _ in range(1000 * scale)]
        removes = map(_removal, earlier[: 50 * scale])
        log.commit([*({"remove": each} for each in removes), *({"add": each} for each in adds)])
        earlier = adds
    return digests.of_delta_commits(place)


def _statistics(rows):
    def plain(value):
        return float(value) if isinstance(value, Decimal) else value

    ranges = {name: pc.min_max(rows[name]).as_py() for name in rows.column_names}
    return {
        "numRecords": rows.num_rows,
        "minValues": {name: plain(each["min"]) for name, each in ranges.items()},
        "maxValues": {name: plain(each["max"]) for name, each in ranges.items()},
        "nullCount": {name: rows[name].null_count for name in ranges},
    }


def _imagined_add(generator):
    key, part = generator.randrange(10**9), generator.randrange(10**6)
    statistics = {
        "numRecords": generator.randrange(10**6),
        "minValues": {"l_orderkey": key, "l_partkey": part, "l_shipdate": "1992-01-02"},
        "maxValues": {"l_orderkey": key + 9999, "l_partkey": 2 * part, "l_shipdate": "1998-12-01"},
        "nullCount": {"l_orderkey": 0, "l_partkey": 0, "l_shipdate": 0},
    }
    mode = generator.choice(("AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK"))
    return _add(mode, generator.randrange(10**8), statistics)


def _add(partition, size, statistics):
    folder = f"{lineitem.PARTITION}={partition.replace(' ', '_')}"
    return {
        "path": f"{folder}/part-00000-{uuid.uuid4()}-c000.zstd.parquet",
        "partitionValues": {lineitem.PARTITION: partition},
        "size": size,
        "modificationTime": _now(),
        "dataChange": True,
        "stats": _compact(statistics),
    }


def _removal(add):
    repeated = {key: add[key] for key in ("path", "partitionValues", "size", "dataChange")}
    return {**repeated, "deletionTimestamp": _now(), "extendedFileMetadata": True}


def _compact(value):
    return json.dumps(value, separators=(",", ":"), default=str)


def _now():
    return time.time_ns() // 10**6
