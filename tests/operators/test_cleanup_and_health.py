import json
import os
import time
from pathlib import Path

from airflow.sdk import DAG

from tablewright import open_table
from tablewright.cli.main import run
from tablewright.operators import (
    CleanupLogOperator,
    CompactTableOperator,
    CreateCheckpointOperator,
    ExpireSnapshotsOperator,
    InspectTableOperator,
    RemoveOrphanFilesOperator,
    RewriteManifestsOperator,
    VacuumOperator,
    VerifyTableOperator,
)
from tests.support import delta
from tests.support.dag_runs import run_dag
from tests.support.iceberg import local_path
from tests.support.shop import COMMITS


def test_a_dag_reclaims_space_in_both_formats_and_proves_them_healthy(shop):
    rows = shop.event_rows(), shop.order_rows()
    orphan = local_path(shop.load_events().location()) / "data" / "orphan.parquet"
    orphan.write_bytes(b"left by a failed write")
    os.utime(orphan, (1e9, 1e9))
    now = {"older_than": "0s", "unsafe_retention": "{{ true }}"}
    with DAG("reclaim") as dag:
        (
            RewriteManifestsOperator(task_id="manifests", table=shop.events)
            >> CompactTableOperator(task_id="compact_events", table=shop.events)
            >> ExpireSnapshotsOperator(task_id="expire", table=shop.events, older_than="0s")
            >> RemoveOrphanFilesOperator(task_id="orphans", table=shop.events)
            >> VerifyTableOperator(task_id="verify_events", table=shop.events, deep=True)
            >> InspectTableOperator(task_id="inspect", table=shop.events)
        )
        (
            CompactTableOperator(task_id="compact_orders", table=shop.orders)
            >> CreateCheckpointOperator(task_id="checkpoint", table=shop.orders)
            >> CleanupLogOperator(task_id="log", table=shop.orders, **now)
            >> VacuumOperator(task_id="vacuum", table=shop.orders, **now)
            >> VerifyTableOperator(task_id="verify_orders", table=shop.orders, deep="true")
        )

    ran = run_dag(dag)

    assert set(ran.states.values()) == {"success"}, ran.errors
    assert (shop.event_rows(), shop.order_rows()) == rows
    assert len(list(shop.folder.rglob("*-*.parquet"))) == 3
    assert ran.xcoms["manifests"]["rewritten_manifests"] == COMMITS
    assert ran.xcoms["expire"]["files_by_kind"]["data"] == 2 * COMMITS
    assert ran.xcoms["orphans"]["deleted_files"] == 1
    assert ran.xcoms["log"]["files_by_kind"]["commit"] == COMMITS
    assert ran.xcoms["verify_events"]["live_rows"] == ran.xcoms["verify_orders"]["live_rows"] == 40
    assert (ran.xcoms["inspect"]["due"], ran.xcoms["inspect"]["snapshots"]) == ([], 1)


def test_a_problem_fails_the_task_without_retries_and_the_command(shop, capsys):
    lost = next(Path(shop.orders).glob("*.parquet"))
    lost.unlink()
    with DAG("verify") as dag:
        VerifyTableOperator(task_id="verify", table=shop.orders, retries=2, retry_delay=0)

    ran = run_dag(dag)

    assert (ran.states, ran.tries) == ({"verify": "failed"}, {"verify": 1})
    assert lost.name in ran.errors["verify"]
    capsys.readouterr()
    assert run(["verify", shop.orders, "--json"]) == 1
    assert json.loads(capsys.readouterr().out) == ran.xcoms["verify"]


def test_the_terminal_report_draws_bars_and_says_what_is_due(shop, capsys):
    retention = {"history.expire.max-snapshot-age-ms": "1"}
    shop.load_events().transaction().set_properties(retention).commit_transaction()

    assert run(["inspect", shop.events, *shop.catalog_flags]) == 0

    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["under", "64", "KiB", "10", "█" * 30] in lines
    assert [line[0] for line in lines[lines.index(["Due"]) + 1 :]] == [
        "compact",
        "expire-snapshots",
    ]


def test_delta_cleanup_is_due_until_it_has_run(tmp_path):
    old, live = (delta.add_rows(tmp_path, {"id": [n]}) for n in (1, 2))
    delta.commit(tmp_path, delta.protocol(), delta.metadata(), old, live)
    delta.commit(tmp_path, {"commitInfo": {}})
    delta.checkpoint(tmp_path)
    delta.commit(tmp_path, delta.remove(old["add"]["path"], deletionTimestamp=1))
    long_ago = time.time() - 99 * 86_400
    for path in tmp_path.rglob("*"):
        os.utime(path, (long_ago, long_ago))
    table = open_table(tmp_path)

    assert [due.operation for due in table.inspect().due] == ["vacuum", "cleanup-log"]
    table.vacuum()
    table.cleanup_log()
    assert (table.inspect().due, delta.read_rows(tmp_path)) == ([], [{"id": 2}])
