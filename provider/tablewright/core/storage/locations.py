"""Locations are literal strings: never percent-decoded, never expanded as patterns."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

# For our own files beside a table. The underscore hides it from every engine's cleanup.
OWN_FOLDER = "_tablewright"

_URI = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):(?://([^/]*))?(/.*)?", re.DOTALL)


class LocationParts(NamedTuple):
    scheme: str
    authority: str
    path: str


@functools.lru_cache(maxsize=1024)
def split_location(location: str) -> LocationParts:
    """A bare path has the scheme `file`. Unlike in a URL, `?` and `#` belong to the path."""
    if match := _URI.fullmatch(location):
        return LocationParts(match[1].lower(), match[2] or "", match[3] or "/")
    return LocationParts("file", "", location)


def has_scheme(location: str) -> bool:
    return _URI.fullmatch(location) is not None


def join(folder: str, *names: str) -> str:
    return "/".join((folder.rstrip("/"), *names))


def file_name(location: str) -> str:
    return location.rpartition("/")[2]


def parent(location: str) -> str:
    return location.rstrip("/").rpartition("/")[0]
