"""The AWS identity with which Glue is called and REST requests are signed."""

from __future__ import annotations

import logging
from typing import Any

from botocore.session import Session

from tablewright.core.iceberg.catalogs.settings import Settings


def aws_session(settings: Settings, prefix: str) -> Any:
    """From the properties under `prefix`, else those under `client`, else the SDK's own chain."""

    def setting(key: str) -> str | None:
        return settings.first(f"{prefix}.{key}", f"client.{key}")

    # At DEBUG, which a task inherits from Airflow, botocore logs signed headers and their token.
    sdk_log = logging.getLogger("botocore")
    if sdk_log.level == logging.NOTSET and sdk_log.isEnabledFor(logging.DEBUG):
        sdk_log.setLevel(logging.INFO)
    session = Session(profile=setting("profile-name"))
    if region := setting("region"):
        session.set_config_variable("region", region)
    for owner in (prefix, "client"):
        key_id, secret, token = (
            settings.first(f"{owner}.{key}")
            for key in ("access-key-id", "secret-access-key", "session-token")
        )
        if key_id and secret:
            session.set_credentials(key_id, secret, token)
            break
    return session
