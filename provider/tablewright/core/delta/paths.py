"""Paths in the log are URIs. Locations in storage are literal."""

from __future__ import annotations

import re
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc

from tablewright.core.delta.actions import TEXT
from tablewright.core.storage.locations import has_scheme, join

_LOWER_CASE_ESCAPE = "%(?:[a-f][0-9a-fA-F]|[0-9A-F][a-f])"


def location_of(table_location: str, path: str) -> str:
    """Decoded once, and `+` stays."""
    literal = unquote(path)
    return literal if has_scheme(path) or path.startswith("/") else join(table_location, literal)


def path_of(relative_location: str) -> str:
    return quote(relative_location, safe="/=")


def canonical_paths(paths: pa.Array) -> pa.Array:
    """One spelling for the paths that Spark takes to be the same URI."""
    if pc.any(pc.or_(pc.starts_with(paths, "/"), pc.starts_with(paths, "file:///"))).as_py():
        paths = pc.replace_substring_regex(paths, "^(?:file://)?/", "file:/")
    if pc.any(pc.match_substring_regex(paths, _LOWER_CASE_ESCAPE)).as_py():
        escape = re.compile(_LOWER_CASE_ESCAPE)
        spelled = [escape.sub(lambda found: found[0].upper(), path) for path in paths.to_pylist()]
        return pa.array(spelled, TEXT)
    return paths
