"""Holds the README and the reference page to the code."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

from tablewright import Table, operators, results, sensors, triggers
from tablewright.cli.arguments import build_parsers
from tests.support.dag_runs import run_dag
from tests.support.signatures import own_defaults

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
REFERENCE = (ROOT / "docs/operators.md").read_text()
SENSORS = (ROOT / "docs/sensors.md").read_text()
SECTIONS = {
    title: text
    for page in (REFERENCE, SENSORS)
    for title, text in re.findall(r"^##+ (.+?)\n(.*?)(?=^##|\Z)", page, re.MULTILINE | re.DOTALL)
}


def documented_defaults(*titles):
    text = "".join(SECTIONS[title] for title in titles)
    return dict(re.findall(r"^\| `(\w+)` \| (.+?) \|", text, re.MULTILINE))


def spelt(defaults):
    return {
        name: "required" if value is inspect.Parameter.empty else f"`{value!r}`".replace("'", '"')
        for name, value in defaults.items()
    }


def quoted(text):
    return set(re.findall(r"`(\w+)`", text))


def python_sample(text):
    return re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]


@pytest.mark.parametrize("name", operators.__all__)
def test_an_operators_options_and_defaults_are_documented(name):
    documented = documented_defaults("Every task", "Every operator", name)

    assert documented == spelt(own_defaults(getattr(operators, name)))


@pytest.mark.parametrize("name", sensors.__all__)
def test_a_sensors_options_and_defaults_are_documented(name):
    of_compaction = documented_defaults("CompactTableOperator")
    borrowed = {key: of_compaction[key] for key in quoted(SECTIONS[name]) & set(of_compaction)}

    documented = borrowed | documented_defaults("Every task", "Every sensor", name)

    assert documented == spelt(own_defaults(getattr(sensors, name)))


def test_the_watchers_options_are_documented_and_its_sample_is_a_dag():
    names = {}

    exec(python_sample(SENSORS), names)

    assert names["dag"].task_ids == ["load"]
    documented = documented_defaults("Every task", "NewDataTrigger")
    assert documented == spelt(own_defaults(triggers.NewDataTrigger))


@pytest.mark.parametrize(
    ("title", "result"),
    [
        ("MigrateSchemaOperator", results.MigrateResult),
        ("EvolvePartitionSpecOperator", results.EvolveSpecResult),
        ("CompactTableOperator", results.CompactResult),
        ("CreateCheckpointOperator", results.CheckpointResult),
        ("RewriteManifestsOperator", results.RewriteManifestsResult),
        ("ExpireSnapshotsOperator", results.ExpireSnapshotsResult),
        ("RemoveOrphanFilesOperator", results.RemoveOrphansResult),
        ("VacuumOperator", results.VacuumResult),
        ("CleanupLogOperator", results.CleanupLogResult),
        ("InspectTableOperator", results.InspectResult),
        ("VerifyTableOperator", results.VerifyResult),
        ("NewDataSensor", results.NewDataResult),
        ("files", results.FileInfo),
    ],
)
def test_a_results_keys_are_documented(title, result):
    common = {"table", "format", "dry_run"}

    documented = quoted(SECTIONS[title].partition("\nResult")[2])

    assert documented - common == {field.name for field in dataclasses.fields(result)} - common


def test_every_command_and_method_is_documented():
    for command in build_parsers()[1]:
        assert re.search(rf"`(tablewright )?{command} ", REFERENCE), command
    assert {name for name in vars(Table) if not name.startswith("_")} <= quoted(REFERENCE)


def test_links_lead_to_files():
    for folder, text in ((ROOT, README), (ROOT / "docs", REFERENCE + SENSORS)):
        links = re.findall(r"\]\(([^)#]+)", text)
        assert [link for link in links if not (folder / link).exists()] == []


def test_the_readmes_dag_runs(shop):
    names = {}
    exec(python_sample(README), names)
    rows = shop.event_rows()

    run = run_dag(names["dag"])

    assert set(run.states.values()) == {"success"}, run.errors
    assert shop.event_rows() == [{**row, "country": None} for row in rows]


def test_the_python_sample_runs(shop):
    names = {}

    exec(python_sample(REFERENCE).replace("/data/orders", shop.orders), names)

    assert names["result"].added_data_files == 1
