"""Sends a bucket's requests with the credentials of the moment, and again if they may yet work."""

from __future__ import annotations

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from fsspec.asyn import get_loop

from tablewright.core.storage.bucket import Bucket, MissingBucketError, RequestError
from tablewright.core.storage.clouds import CLOUDS, Clients
from tablewright.core.storage.redaction import redacted
from tablewright.core.storage.settings import StorageSettings

T = TypeVar("T")

# A store that has never answered is probably misconfigured. One that has is worth waiting for.
FIRST_RETRY_SECONDS = 4
RETRY_SECONDS = 60
# Sockets time out only while they wait to read.
_LONGEST_REQUEST_SECONDS = 900
_LONGEST_REASON = 300


class Requests:
    def __init__(
        self, scheme: str, authority: str, settings: StorageSettings, clients: Clients
    ) -> None:
        self.origin = f"{scheme}://{authority}"
        self._cloud = CLOUDS[scheme]
        self._authority = authority
        self._settings = settings
        self._clients = clients
        self._has_answered = False

    def bucket(self, key: str) -> Bucket:
        return self._clients.bucket(self._cloud, self._authority, self._properties(key))

    def send(
        self,
        key: str,
        request: Callable[[Bucket], Awaitable[T]],
        *,
        retry_while: Callable[[], bool] = lambda: True,
    ) -> T:
        """Raises an `OSError` that holds no secret, and is chained to nothing that could."""
        started, may_renew = time.monotonic(), True
        for attempt in itertools.count():
            properties = self._properties(key)
            bucket = self._clients.bucket(self._cloud, self._authority, properties)
            try:
                result = _run(request(bucket))
            except MemoryError:
                raise
            except Exception as error:
                failure = _explained(bucket, error)
            else:
                self._has_answered = True
                return result
            if not isinstance(failure, RequestError):
                break
            if may_renew and failure.is_denial and self._properties(key) != properties:
                may_renew = False
                continue
            patience = RETRY_SECONDS if self._has_answered else FIRST_RETRY_SECONDS
            wait = min(0.1 * 2**attempt, 10) * random.uniform(0.5, 1)
            is_late = time.monotonic() + wait > started + patience
            if is_late or not (failure.is_transient and retry_while()):
                break
            time.sleep(wait)
        raise _for_the_user(failure, properties)

    def _properties(self, key: str) -> dict[str, str]:
        return self._cloud.own(self._settings.for_location(f"{self.origin}/{key}"))


def _run(request: Awaitable[T]) -> T:
    async def limited() -> T:
        return await asyncio.wait_for(request, _LONGEST_REQUEST_SECONDS)

    future = asyncio.run_coroutine_threadsafe(limited(), get_loop())
    try:
        return future.result()
    finally:
        future.cancel()


def _explained(bucket: Bucket, error: Exception) -> OSError:
    if isinstance(error, RequestError | MissingBucketError):
        return error
    return bucket.explain(error)


def _for_the_user(failure: OSError, properties: Mapping[str, str]) -> OSError:
    if isinstance(failure, FileNotFoundError | FileExistsError):
        return type(failure)()
    first_line = redacted(str(failure), properties).partition("\n")[0]
    reason = first_line[:_LONGEST_REASON].rstrip(". :")
    if not isinstance(failure, RequestError):
        return OSError(reason)
    if failure.status is None:
        reason = f"the store did not answer ({reason}); check the endpoint and the network"
    elif failure.is_denial:
        reason = (
            f"access was denied ({reason}); check that the credentials are right, "
            "have not expired and allow this"
        )
    else:
        reason = f"the store answered {failure.status} ({reason})"
    return RequestError(reason, failure.status)
