"""The page on a real API server, under a path prefix, in headless Chromium."""

import dataclasses
import json
import os
import shutil
import sys
from pathlib import Path

import httpx
import pytest
from airflow.sdk import DAG
from playwright.sync_api import expect, sync_playwright

from tablewright.fleet import MaintenanceTaskGroup
from tablewright.operators import CompactTableOperator, InspectTableOperator
from tablewright.visibility.reports import to_document
from tests.support.dag_runs import run_dag
from tests.support.lakehouse import Lakehouse
from tests.support.reports import keep_only_reports_of, overwrite_report, reports_of
from tests.support.servers.processes import HOST, free_port, serving
from tests.support.shop import CATALOG, Shop

MARKUP = "<img src=x onerror=alert(1)>"
BUSY = f"{CATALOG}.shop.busy"
PASSWORDS = {"admin": "admin-password", "guest": "guest-password"}
MANY = 500
QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-quic")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def base_url():
    return f"http://{HOST}:{free_port()}/data/airflow"


@pytest.fixture(scope="module")
def runs(base_url, tmp_path_factory):
    """The tables are deleted afterwards, so the page has only the reports to go by."""
    folder = tmp_path_factory.mktemp("lake")
    house = Lakehouse(Shop(folder))
    house.add_delta(MARKUP, 6)
    connection = {"conn_type": "iceberg", "host": house.shop.uri, "extra": {"type": "sql"}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW__API__BASE_URL", base_url)
        patch.setenv(f"AIRFLOW_CONN_{CATALOG.upper()}", json.dumps(connection))
        with DAG("nightly") as nightly:
            MaintenanceTaskGroup(policy=house.policy())
        run_dag(nightly)
        house.add_iceberg("late", 7)
        with DAG("private") as private:
            CompactTableOperator(task_id="dry", table="shop.late", dry_run=True)
            InspectTableOperator(task_id="many", table="shop.calm")
            InspectTableOperator(task_id="newer", table="shop.calm")
        run_dag(private)
        with DAG("sealed") as sealed:
            CompactTableOperator(task_id="compact", table="shop.missing")
        run_dag(sealed)
    keep_only_reports_of(nightly, private, sealed)
    calm = reports_of(private)["many"]
    copies = (dataclasses.replace(calm, table=f"wide.table_{n}") for n in range(MANY))
    overwrite_report(private, "many", to_document(copies))
    overwrite_report(private, "newer", {"version": 2})
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def airflow_url(runs, base_url, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("api-server"), httpx.URL(base_url).port
    (folder / "passwords.json").write_text(json.dumps(PASSWORDS))
    manager = "tests.support.servers.restricting_auth.RestrictingAuthManager"
    env = {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "AIRFLOW__API__BASE_URL": base_url,
        "AIRFLOW__CORE__AUTH_MANAGER": manager,
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,guest:viewer",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(folder / "passwords.json"),
    }
    command = [sys.executable, "-m", "airflow", "api-server", "--host", HOST, "--port", port]

    def answers():
        return httpx.get(f"{base_url}/api/v2/version", timeout=120).is_success

    with serving(command, port=port, log=folder / "log", env=env, ready=answers):
        yield base_url


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Chromium is not on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, airflow_url):
    """Logged in as the admin. It fails the test on a dialog, or a request to anywhere else."""
    context = browser.new_context(viewport={"width": 1280, "height": 800}, locale="en-US")
    cookie = {"name": "_token", "value": token(airflow_url, "admin"), "url": f"{airflow_url}/"}
    context.add_cookies([cookie])
    page, surprises = context.new_page(), []
    page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))

    def refuse(route):
        surprises.append(route.request.url)
        route.abort()

    context.route(lambda url: not url.startswith(f"http://{HOST}:"), refuse)
    yield page
    context.close()
    assert surprises == []


@pytest.fixture
def screenshot(page, tmp_path):
    folder = Path(os.environ.get("TABLEWRIGHT_SCREENSHOTS", tmp_path))
    return lambda name: page.screenshot(path=folder / f"{name}.png")


def token(url, user):
    login = {"username": user, "password": PASSWORDS[user]}
    return httpx.post(f"{url}/auth/token", json=login, timeout=60).json()["access_token"]


def get(url, user, path, **params):
    headers = {"Authorization": f"Bearer {token(url, user)}"}
    return httpx.get(f"{url}/{path}", params=params, headers=headers, timeout=60)


@pytest.mark.parametrize("path", ["", f"table?name={BUSY}"])
def test_an_anonymous_request_gets_401(airflow_url, path):
    response = httpx.get(f"{airflow_url}/tablewright/{path}", timeout=60)

    assert (response.status_code, response.json()) == (401, {"detail": "Not authenticated"})


def test_a_user_sees_only_the_reports_of_dags_whose_xcoms_they_may_read(airflow_url):
    def visible(user):
        overview = get(airflow_url, user, "tablewright/").text
        return {
            name: (
                name in overview,
                get(airflow_url, user, "tablewright/table", name=f"{CATALOG}.{name}").status_code,
            )
            for name in ("shop.busy", "shop.late", "shop.missing")
        }

    assert set(visible("admin").values()) == {(True, 200)}
    assert visible("guest") == {
        "shop.busy": (True, 200),
        "shop.late": (False, 404),
        "shop.missing": (False, 404),
    }


def test_the_overview_is_one_request_and_filters_hundreds_of_tables(page, airflow_url, screenshot):
    requests, messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    rows = page.locator("tbody tr:visible")

    response = page.goto(f"{airflow_url}/tablewright/")

    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert rows.count() >= MANY
    expect(page.get_by_text("Left out: 1 report")).to_be_visible()
    screenshot("overview")
    page.get_by_role("searchbox").fill("SHOP.")
    expect(rows).to_have_count(4)
    expect(rows.first).to_contain_text("shop.missing")
    expect(rows.first).to_contain_text("Failed")
    page.get_by_role("button", name="Due").click()
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("shop.late")
    expect(rows.locator("code")).to_have_text(["compact"])
    assert (requests, messages) == ([f"{airflow_url}/tablewright/"], [])


def test_a_name_with_markup_stays_text_in_light_and_dark(page, airflow_url, screenshot):
    page.goto(f"{airflow_url}/tablewright/")
    page.get_by_role("link", name=MARKUP).click()

    expect(page.locator("h1")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    screenshot("table-dark")
    page.evaluate("localStorage.theme = 'light'")
    page.reload()
    assert page.evaluate(background) == light


def test_the_page_leads_to_a_task_and_the_task_back_to_its_table(page, airflow_url, screenshot):
    page.goto(f"{airflow_url}/")
    page.get_by_role("link", name="Tables").click()
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name=BUSY).click()

    expect(frame.locator(".histogram .before")).to_have_attribute("data-files", "6")
    expect(frame.locator(".histogram .after")).to_have_attribute("data-files", "1")
    screenshot("table")
    frame.get_by_role("link", name="compact").click()
    page.wait_for_url(f"{airflow_url}/dags/nightly/runs/*/tasks/maintenance.maintain/mapped/*")
    page.get_by_role("link", name="Details").click()
    link = page.get_by_role("link", name="Table health").get_attribute("href")
    page.goto(str(httpx.URL(airflow_url).join(link)))
    expect(frame.locator("h1")).to_contain_text(BUSY)
