"""AWS Signature Version 4, for the REST endpoints of Glue, S3 Tables and API Gateway."""

from __future__ import annotations

import hashlib

import httpx
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from tablewright.core.errors import InvalidArgumentError, StorageError
from tablewright.core.iceberg.catalogs.aws import aws_session
from tablewright.core.iceberg.catalogs.settings import Settings


class Signer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._session = aws_session(settings, "rest")

    def sign(self, request: httpx.Request) -> None:
        settings = self._settings
        try:
            region = settings.first("rest.signing-region") or self._session.get_config_variable(
                "region"
            )
            if not region:
                raise InvalidArgumentError(
                    f"The catalog '{settings.name}' has no region; set rest.signing-region."
                )
            if (credentials := self._session.get_credentials()) is None:
                raise NoCredentialsError
            frozen = credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise StorageError(
                f"Cannot sign a request to the catalog '{settings.name}': {settings.quote(error)}."
            ) from None
        # AWS quotes the signed headers when it disagrees with a signature.
        settings.hide([frozen.token or ""])
        if "Authorization" in request.headers:
            request.headers["Original-Authorization"] = request.headers.pop("Authorization")
        request.headers["X-Amz-Content-SHA256"] = hashlib.sha256(request.content).hexdigest()
        signed = AWSRequest(
            request.method, str(request.url), dict(request.headers), request.content
        )
        service = settings.first("rest.signing-name") or "execute-api"
        SigV4Auth(frozen, service, region).add_auth(signed)
        request.headers.update(dict(signed.headers.items()))
