"""The AWS identity with which Glue is called and REST requests are signed."""

from __future__ import annotations

from typing import Any

from botocore.session import Session

from tablewright.core.extras import quiet_sdk_logs
from tablewright.core.iceberg.catalogs.settings import Settings


def aws_session(settings: Settings, prefix: str) -> Any:
    """From the properties under `prefix`, else those under `client`, else the SDK's own chain."""

    def setting(key: str) -> str | None:
        return settings.first(f"{prefix}.{key}", f"client.{key}")

    quiet_sdk_logs()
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
