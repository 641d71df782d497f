"""Reads the row positions that a deletion vector marks. See "Deletion Vector Format"."""

from __future__ import annotations

import base64
import string
import uuid
import zlib

import numpy as np
from pyroaring import BitMap64

from tablewright.core.delta.actions import DeletionVector
from tablewright.core.delta.paths import location_of
from tablewright.core.errors import CorruptTableError, UnsupportedFeatureError
from tablewright.core.rewrite.buffers import Vector
from tablewright.core.storage.files import Storage
from tablewright.core.storage.locations import join

_MAGIC = (1681511377).to_bytes(4, "little")
_UUID_LENGTH = 20
_Z85_TO_BASE85 = str.maketrans(
    string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
    string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


def vector_location(table_location: str, vector: DeletionVector) -> str | None:
    """Nothing for a vector that the log holds inline."""
    text = vector.path_or_inline_dv
    match vector.storage_type:
        case "i":
            return None
        case "p":
            return location_of(table_location, text)
        case "u":
            prefix, encoded = text[:-_UUID_LENGTH], text[-_UUID_LENGTH:]
            name = f"deletion_vector_{uuid.UUID(bytes=_decode_z85(encoded))}.bin"
            return join(table_location, *filter(None, (prefix, name)))
    raise UnsupportedFeatureError(
        f"Deletion vectors of storage type '{vector.storage_type}' cannot be read."
    )


def deleted_positions(storage: Storage, table_location: str, vector: DeletionVector) -> Vector:
    """In rising order."""
    location = None
    try:
        if location := vector_location(table_location, vector):
            data = _read_checked(storage, location, vector)
        else:
            data = _decode_z85(vector.path_or_inline_dv)[: vector.size_in_bytes]
        if not data.startswith(_MAGIC):
            raise ValueError("it is not a portable Roaring bitmap")
        bitmap = BitMap64.deserialize(data[len(_MAGIC) :])
        if len(bitmap) != vector.cardinality:
            raise ValueError(f"it marks {len(bitmap)} rows, and the log says {vector.cardinality}")
    except (ValueError, IndexError) as error:
        raise CorruptTableError(
            f"A deletion vector in {location or 'the log'} is damaged: {error}."
        ) from None
    return np.array(bitmap.to_array(), np.int64)


def _read_checked(storage: Storage, location: str, vector: DeletionVector) -> bytes:
    framed = storage.read(location, vector.offset or 0, vector.size_in_bytes + 8)
    size, data, checksum = framed[:4], framed[4:-4], framed[-4:]
    if int.from_bytes(size) != vector.size_in_bytes or int.from_bytes(checksum) != zlib.crc32(data):
        raise ValueError("its size or its checksum is wrong")
    return data


def _decode_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_BASE85))
