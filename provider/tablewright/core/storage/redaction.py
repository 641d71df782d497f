"""Keeps credentials out of messages."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from tablewright.core.errors import InvalidArgumentError

_SECRET_NAME = re.compile(r"secret|token|credential|password|key$|keyfile_dict|connection.string")
_NOT_SECRET_NAME = re.compile(r"expires|enabled|endpoint|delegation")
_SECRET_INSIDE = re.compile(r"(?:AccountKey=|\bsig=|://[^/:@]*:(?=[^/]*@))([^;&@]+)", re.IGNORECASE)
_URL_QUERY = re.compile(r"(https?://[^\s?'\"]*)\?[^\s'\"]*")
_URL_PASSWORD = re.compile(r"(?<=://)[^/:@\s]*:[^/\s]*@")
_SIGNED = re.compile(r"[?&](?:sig|(?:x-amz-|x-goog-)?signature)=|^\w+://[^/:@]*:.*@", re.IGNORECASE)
_SHORTEST_SECRET = 5


def secrets_in(properties: Mapping[str, str]) -> list[str]:
    """Longest first, since one may hold another."""
    found = {secret for name, value in properties.items() for secret in _secrets(name, str(value))}
    return sorted((each for each in found if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)


def redacted(text: str, properties: Mapping[str, str]) -> str:
    for secret in secrets_in(properties):
        text = text.replace(secret, "***")
    return _URL_PASSWORD.sub("", _URL_QUERY.sub(r"\1", text))


def refuse_credentials_in(location: str) -> None:
    """A table's location is in every message and result."""
    if _SIGNED.search(location):
        raise InvalidArgumentError(
            "The table's location holds a signature or a password; give the location without it, "
            "and the credential in storage_conn_id or a storage property."
        )


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.lower())) and not _NOT_SECRET_NAME.search(name.lower())


def _secrets(name: str, value: str) -> Iterator[str]:
    if is_secret_name(name):
        yield value
    for part in _SECRET_INSIDE.findall(value):
        yield from (part, unquote(part))
