"""Connections to the SQLite or PostgreSQL database of a SQL catalog."""

from __future__ import annotations

import math
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from tablewright.core.errors import InvalidArgumentError, StorageError, UnsupportedFeatureError
from tablewright.core.extras import needing_extra
from tablewright.core.iceberg.catalogs.settings import Settings

# The JDBC driver's other parameters tune that driver, and libpq would refuse them.
_SHARED_WITH_JDBC = ("user", "password", "options", "sslmode", "sslcert", "sslkey", "sslrootcert")


class Database:
    def __init__(self, uri: str, settings: Settings) -> None:
        self._settings = settings
        url = _parse_url(uri, settings)
        settings.hide([url.password or "", *url.normalized_query.get("password", ())])
        self.name = url.database or ""
        self._is_sqlite = url.get_backend_name() == "sqlite"
        try:
            self._engine = self._create_engine(url)
        except (SQLAlchemyError, ValueError):
            raise _bad_uri(settings) from None

    def is_missing_file(self) -> bool:
        """Connecting to a mistyped SQLite path would create an empty database there."""
        return self._is_sqlite and not os.path.exists(self.name)

    @contextmanager
    def connect(self, *, committing: bool = False) -> Iterator[sa.Connection]:
        seconds = self._settings.commit_timeout if committing else self._settings.read_timeout
        try:
            with self._engine.connect() as connection:
                if self._is_sqlite:
                    yield connection
                    return
                with _cut_off_after(seconds, connection.connection.driver_connection):
                    # Of the transaction and not the session, which PgBouncer would refuse.
                    limit = math.ceil(seconds * 900)
                    connection.exec_driver_sql(f"SET LOCAL statement_timeout = {limit}")
                    yield connection
        except SQLAlchemyError as error:
            raise StorageError(self.failure(error)) from None

    def failure(self, error: SQLAlchemyError) -> str:
        cause = self._settings.quote(getattr(error, "orig", None) or error)
        return f"The database of the catalog '{self._settings.name}' failed: {cause}."

    def _create_engine(self, url: sa.URL) -> sa.Engine:
        # No pool: a pooled connection would go stale during a long rewrite.
        if self._is_sqlite:
            timeout = {"timeout": self._settings.read_timeout}
            return sa.create_engine(url, poolclass=sa.NullPool, connect_args=timeout)
        timeout = {"connect_timeout": math.ceil(self._settings.connect_timeout)}
        with needing_extra("postgres", "A catalog on PostgreSQL"):
            return sa.create_engine(
                url.set(drivername="postgresql+psycopg"),
                poolclass=sa.NullPool,
                connect_args={} if "connect_timeout" in url.query else timeout,
                # At a stricter level, a lost race would be an error and not an UPDATE of no row.
                isolation_level="READ COMMITTED",
            )


def _parse_url(uri: str, settings: Settings) -> sa.URL:
    if uri.startswith("jdbc:sqlite:"):
        uri = f"sqlite:///{uri.removeprefix('jdbc:sqlite:').removeprefix('file:')}"
    try:
        url = sa.make_url(uri.removeprefix("jdbc:"))
    except (SQLAlchemyError, ValueError):
        raise _bad_uri(settings) from None
    backend = url.get_backend_name()
    if backend == "sqlite":
        return url
    if backend not in ("postgresql", "postgres"):
        raise UnsupportedFeatureError(
            f"The catalog '{settings.name}' is on {backend}; "
            "only SQLite and PostgreSQL are supported."
        )
    if "@" in f"{url.host}{url.database}":
        # The rest of the password would be taken for the host, and shown as that.
        raise InvalidArgumentError(
            f"The uri of the catalog '{settings.name}' has a stray @; write it as %40."
        )
    if uri.startswith("jdbc:"):
        url = url.set(query=_libpq_parameters(url))
    return url.set(
        username=url.username or settings.first("jdbc.user"),
        password=url.password or settings.first("jdbc.password"),
    )


def _libpq_parameters(jdbc_url: sa.URL) -> dict[str, str]:
    given = {key: values[-1] for key, values in jdbc_url.normalized_query.items()}
    parameters = {key: given[key] for key in _SHARED_WITH_JDBC if key in given}
    if given.get("ssl", "").lower() == "true":
        parameters.setdefault("sslmode", "verify-full")
    if schema := given.get("currentSchema"):
        parameters["options"] = f"{given.get('options', '')} -c search_path={schema}".strip()
    return parameters


def _bad_uri(settings: Settings) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The uri of the catalog '{settings.name}' is not a database URL such as "
        "sqlite:////path/catalog.db or postgresql://user:password@host/database."
    )


@contextmanager
def _cut_off_after(seconds: float, driver_connection: Any) -> Iterator[None]:
    """libpq has no read timeout, and would wait for ever on a server that has gone silent."""
    with socket.socket(fileno=socket.dup(driver_connection.fileno())) as line:

        def cut() -> None:
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
