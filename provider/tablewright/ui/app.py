"""The page's routes. Airflow leaves a plugin's routes public, so each one asks for the user."""

import secrets
from collections.abc import Callable
from typing import Annotated

from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse

from tablewright.ui.history import histories_of
from tablewright.ui.pages import overview_page, table_page
from tablewright.ui.store import Stored, read_reports, readable_dags

_CONTENT_POLICY = (
    "default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)

app = FastAPI(openapi_url=None)


def _visible_reports(user: GetUserDep) -> Stored:
    with create_session(scoped=False) as session:
        return read_reports(readable_dags(user, session), session)


VisibleReports = Annotated[Stored, Depends(_visible_reports)]


@app.get("/")
def overview(stored: VisibleReports) -> HTMLResponse:
    histories = histories_of(stored.entries)
    return _respond(
        lambda nonce: overview_page(histories, unreadable=stored.unreadable, nonce=nonce)
    )


@app.get("/table")
def table(stored: VisibleReports, name: str = "") -> HTMLResponse:
    entries = (entry for entry in stored.entries if entry.report.table == name)
    history = next(iter(histories_of(entries)), None)
    return _respond(
        lambda nonce: table_page(name, history, unreadable=stored.unreadable, nonce=nonce),
        status=200 if history else 404,
    )


def _respond(render: Callable[[str], str], status: int = 200) -> HTMLResponse:
    nonce = secrets.token_urlsafe()
    headers = {
        "Content-Security-Policy": _CONTENT_POLICY.format(nonce=nonce),
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return HTMLResponse(render(nonce), status, headers)
