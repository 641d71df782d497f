"""From PyIceberg's catalog properties and configuration conventions to a catalog."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from tablewright.core.errors import InvalidArgumentError, UnsupportedFeatureError
from tablewright.core.iceberg.catalogs.catalog import Catalog
from tablewright.core.storage.files import Storage

DEFAULT_CATALOG = "default"

_TYPE_BY_URI_PREFIX = {"http": "rest", "thrift": "hive", "sqlite": "sql", "postgresql": "sql"}


def load_catalog(
    name: str | None,
    properties: Mapping[str, str],
    *,
    ambient: bool = True,
    storage: Storage | None = None,
) -> Catalog:
    """With `ambient`, `properties` override `.pyiceberg.yaml` and `PYICEBERG_*` variables."""
    settings = {**_file_settings(), **_environment_settings()} if ambient else {}
    name = name or settings.get("default-catalog", DEFAULT_CATALOG)
    prefix = f"catalog.{name.lower()}."
    configured = {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}
    properties = {**configured, **properties}
    if not properties.keys() & {"uri", "type"}:
        if name != DEFAULT_CATALOG:
            raise _no_uri(name)
        properties = {**properties, "uri": f"sqlite:///{embedded_catalog_path()}"}

    uri = properties.get("uri", "").removeprefix("jdbc:")
    inferred = (type_ for start, type_ in _TYPE_BY_URI_PREFIX.items() if uri.startswith(start))
    type_ = (properties.get("type") or next(inferred, "unknown")).lower()
    if type_ not in ("sql", "jdbc"):
        raise UnsupportedFeatureError(
            f"The catalog '{name}' is of type {type_}; only SQL catalogs on SQLite are supported."
        )
    if not uri:
        raise _no_uri(name)
    if not uri.startswith("sqlite"):
        raise UnsupportedFeatureError(
            f"The catalog '{name}' is on {uri.partition(':')[0]}; only SQLite is supported."
        )
    if properties["uri"].startswith("jdbc:"):
        uri = f"sqlite:///{uri.removeprefix('sqlite:').removeprefix('file:')}"
    # Each catalog's client library is slow to import, so only the one in use is.
    from tablewright.core.iceberg.catalogs.sql import SqlCatalog

    return SqlCatalog(name, uri, storage or Storage())


def embedded_catalog_path() -> Path:
    return Path(os.environ.get("TABLEWRIGHT_HOME") or Path.home() / ".tablewright") / "catalog.db"


def _no_uri(name: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The catalog '{name}' has no uri; set one in its properties, in .pyiceberg.yaml "
        f"or in PYICEBERG_CATALOG__{name.upper()}__URI."
    )


def _file_settings() -> dict[str, str]:
    for folder in (os.environ.get("PYICEBERG_HOME"), Path.home(), Path.cwd()):
        if not folder or not (path := Path(folder, ".pyiceberg.yaml")).is_file():
            continue
        try:
            # Every value stays text, as in PyIceberg.
            document = yaml.load(path.read_bytes(), Loader=yaml.BaseLoader)
        except (OSError, yaml.YAMLError) as error:
            # YAML's own message quotes the line, which may hold a secret.
            mark = getattr(error, "problem_mark", None)
            place = f" at line {mark.line + 1}" if mark else ""
            raise InvalidArgumentError(f"{path} cannot be read as YAML{place}.") from None
        if isinstance(document, dict) and document:
            return dict(_flattened(document, ""))
    return {}


def _flattened(document: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key.lower()}.")
        else:
            yield f"{prefix}{key.lower()}", str(value)


def _environment_settings() -> dict[str, str]:
    return {
        name.lower().removeprefix("pyiceberg_").replace("__", ".").replace("_", "-"): value
        for name, value in os.environ.items()
        if name.lower().startswith("pyiceberg_")
    }
