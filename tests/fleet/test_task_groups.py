import runpy
from datetime import timedelta

import pytest
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException

from tablewright import Table
from tablewright.errors import StorageError
from tablewright.fleet import (
    CatalogSource,
    DistributedCompactionTaskGroup,
    MaintenanceTaskGroup,
    Policy,
)
from tablewright.operators import CompactTableOperator
from tests.support.dag_runs import EXAMPLE_DAG, run_dag
from tests.support.lakehouse import Lakehouse
from tests.support.shop import CATALOG, COMMITS


@pytest.fixture
def house(shop):
    return Lakehouse(shop)


def run_group(make_group):
    with DAG("fleet") as dag:
        make_group()
    return run_dag(dag)


def example(name):
    return runpy.run_path(str(EXAMPLE_DAG.with_name(name)))["dag"]


def test_due_tables_get_a_labelled_task_each_and_a_second_run_has_none(house):
    rows = house.rows()

    first = run_group(lambda: MaintenanceTaskGroup(policy=house.policy()))

    assert set(first.states.values()) == {"success"}, first.errors
    assert sorted(map(house.short, first.labels.values())) == ["raw/clicks", "shop.busy"]
    assert first.xcoms["maintenance.report"]["counts"] == {"maintained": 2, "healthy": 1}
    assert house.rows() == rows
    second = run_group(lambda: MaintenanceTaskGroup(policy=house.policy()))
    assert second.states["maintenance.maintain"] == "skipped"
    assert second.xcoms["maintenance.report"]["counts"] == {"healthy": 3}


def test_tables_beyond_the_map_limit_share_tasks_and_one_failure_fails_only_the_report(
    house, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__CORE__MAX_MAP_LENGTH", "2")
    house.add_iceberg("third", 5)
    next((house.root / "raw/clicks").glob("*.parquet")).write_bytes(b"damaged")

    run = run_group(
        lambda: MaintenanceTaskGroup(policy=house.policy(), default_args={"retries": 1})
    )

    assert house.short(run.labels["maintenance.maintain[0]"]) == "raw/clicks and 1 more"
    assert run.states == {
        "maintenance.assess": "success",
        "maintenance.maintain[0]": "failed",
        "maintenance.maintain[1]": "success",
        "maintenance.report": "failed",
    }
    assert run.xcoms["maintenance.report"]["counts"] == {"failed": 1, "maintained": 2, "healthy": 1}
    assert "raw/clicks" in run.errors["maintenance.report"]


def test_a_typed_policy_can_be_a_dry_run(house):
    policy = Policy(catalogs=[CatalogSource(name=CATALOG, tables=["{{ 'shop' }}.*"])])
    before = house.shop.contents()

    run = run_group(lambda: MaintenanceTaskGroup(policy=policy, dry_run="{{ true }}"))

    assert run.xcoms["maintenance.report"]["counts"] == {"due": 1, "healthy": 1}
    assert house.shop.contents() == before


def test_a_policy_is_read_only_when_it_runs_and_its_mistakes_fail_the_run(shop):
    run = run_group(lambda: MaintenanceTaskGroup(policy="absent.yaml"))

    assert "absent.yaml" in run.errors["maintenance.assess"]
    assert run.states["maintenance.report"] == "failed"


def test_a_lost_worker_costs_its_part_and_only_ids_pass_through_xcom(shop, monkeypatch):
    rewrite_part, rows = Table.rewrite_part, shop.event_rows()

    def lose_the_second(table, plan_id, part, **control):
        if part == 1:
            raise StorageError("The worker's disk failed.")
        return rewrite_part(table, plan_id, part, **control)

    monkeypatch.setattr(Table, "rewrite_part", lose_the_second)

    run = run_group(lambda: DistributedCompactionTaskGroup(table=shop.events))

    result = run.xcoms["compact.commit"]
    assert (result["file_groups"], result["failed_file_groups"]) == (1, 1)
    assert [set(reference) for reference in run.xcoms["compact.plan"]] == [{"plan_id", "part"}] * 2
    assert shop.event_rows() == rows


def test_the_commit_follows_a_plan_that_is_empty_skipped_or_failed(shop):
    @task
    def skip():
        raise AirflowSkipException

    def groups():
        DistributedCompactionTaskGroup("empty", table=shop.orders, min_input_files=99)
        DistributedCompactionTaskGroup("failed", table=shop.orders, where="nope = 1")
        skip() >> DistributedCompactionTaskGroup("skipped", table=shop.orders)

    run = run_group(groups)

    states = [run.states[f"{name}.commit"] for name in ("empty", "failed", "skipped")]
    assert states == ["success", "failed", "skipped"]
    assert run.xcoms["empty.commit"]["file_groups"] == 0


def test_partial_progress_stops_before_the_execution_timeout(shop, monkeypatch):
    given = {}
    compact = Table.compact
    monkeypatch.setattr(
        Table, "compact", lambda t, **options: given.update(options) or compact(t, **options)
    )
    hour = timedelta(hours=1)

    CompactTableOperator(
        task_id="t", table=shop.orders, partial_progress="true", execution_timeout=hour
    ).execute({})

    assert timedelta(0) < given["time_limit"] <= timedelta(minutes=50)


def test_the_fleet_example_runs(shop):
    rows = shop.event_rows()

    run = run_dag(example("tablewright_fleet.py"), beside=[EXAMPLE_DAG.with_name("lakehouse.yaml")])

    (outcome,) = run.xcoms["maintenance.report"]["tables"]
    assert [step["operation"] for step in outcome["steps"]] == [
        "compact",
        "remove-orphans",
        "verify",
    ]
    assert shop.event_rows() == rows


def test_the_scale_out_example_runs(shop):
    rows = shop.event_rows()

    run = run_dag(example("tablewright_scale_out.py"))

    result = run.xcoms["compact.commit"]
    assert (result["strategy"], result["rewritten_data_files"]) == ("zorder", 2 * COMMITS)
    assert shop.event_rows() == rows
