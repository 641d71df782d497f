"""Where the health page is, under whatever path Airflow is served."""

from __future__ import annotations

from urllib.parse import urlencode, urlsplit

from airflow.sdk import conf

PAGE_NAME = "tablewright"


def airflow_path() -> str:
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")


def page_path(label: str | None = None) -> str:
    page = "" if label is None else f"table?{urlencode({'name': label})}"
    return f"{airflow_path()}/{PAGE_NAME}/{page}"


def framed_page_path(label: str | None = None) -> str:
    """The page with Airflow's navigation around it, and its login before it."""
    return f"{airflow_path()}/plugin/{PAGE_NAME}{page_path(label)}"
