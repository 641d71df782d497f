import json
from datetime import timedelta
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import yaml

from tablewright.core.policy.document import load_policy
from tablewright.core.policy.json_schema import policy_schema
from tablewright.core.policy.model import CatalogSource, DeltaRoot, Override, Policy, Rules
from tablewright.core.policy.steps import merge
from tablewright.errors import InvalidArgumentError

EXAMPLE = Path(__file__).parents[3] / "dags" / "lakehouse.yaml"


def test_objects_a_mapping_and_a_file_as_people_save_it_are_one_policy(tmp_path):
    typed = Policy(
        catalogs=[CatalogSource(name="lake", tables=["db.*"])],
        delta_roots=[DeltaRoot(location="s3://b/delta", allow_s3_commits=True)],
        defaults=Rules(vacuum=True, thresholds={"min_files": "9"}),
        overrides=[Override(tables=["db.x"], compact=False)],
        max_bytes="1GB",
    )
    text = """
        Catalogs: {Name: lake, Tables: db.*}
        delta-roots: [{location: "s3://b/delta", allowS3Commits: yes}]
        defaults: {Vacuum: "TRUE", thresholds: {Min-Files: "9"}}
        overrides: [{tables: db.x, compact: off}]
        max_bytes: 1024 mb
    """
    (tmp_path / "p.yaml").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")

    loaded = load_policy(typed)

    assert loaded == load_policy(tmp_path / "p.yaml") == load_policy(loaded.to_dict())
    assert loaded.max_bytes == 2**30


def test_later_rules_win_option_by_option_and_only_harmless_steps_start_on():
    layers = [
        Rules(compact={"min_input_files": 2, "where": "a = 1"}, vacuum={"older_than": "9d"}),
        Rules(compact={"where": None}, checkpoint=False, vacuum=False),
        Rules(vacuum=True, thresholds={"search_interval": timedelta(1)}),
    ]

    rules = merge(layers, "delta")

    assert {step.key: options for step, options in rules.steps.items()} == {
        "compact": {"min_input_files": 2, "where": None},
        "vacuum": {"older_than": "9d"},
    }
    assert rules.thresholds.search_interval == timedelta(1)
    assert [step.key for step in merge([]).steps] == ["compact", "rewrite_manifests", "checkpoint"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"default": {}}, "did you mean 'defaults'"),
        (
            {"defaults": {"vaccum": True}},
            "defaults has the unknown key 'vaccum' .did you mean 'vacuum'",
        ),
        (
            {"overrides": [{"tables": "a", "compact": {"target_size": 1}}]},
            r"overrides\[0\].compact .* 'target_file_size'",
        ),
        ({"defaults": {"thresholds": {"min_file": 1}}}, "did you mean 'min_files'"),
        ({"defaults": {"compact": {"dry_run": True}}}, "unknown key 'dry_run'"),
        ({"defaults": {"vacuum": None}}, "defaults.vacuum must be true, false or a mapping"),
        ({"defaults": {"vacuum": {"older_than": 7}}}, "in defaults, older_than must be a duration"),
        ({"overrides": [{"compact": False}]}, r"overrides\[0\] needs 'tables'"),
        ({"delta_roots": ["tables"]}, "must be absolute"),
        ({"max_bytes": "lots"}, "max_bytes must be a size"),
        ({"catalogs": []}, "names no tables"),
        ({"version": 2, "new": 1}, "reads only 1"),
    ],
)
def test_a_mistake_names_its_place(keys, message):
    with pytest.raises(InvalidArgumentError, match=message):
        load_policy({"catalogs": ["lake"], **keys})


def test_the_shipped_schema_is_current_and_takes_the_example_but_no_misspelling():
    shipped = json.loads((files("tablewright") / "fleet" / "policy.schema.json").read_text())
    example = yaml.safe_load(EXAMPLE.read_text())

    assert shipped == policy_schema()
    jsonschema.validate(example, shipped)
    jsonschema.validate(load_policy(EXAMPLE).to_dict(), shipped)
    with pytest.raises(jsonschema.ValidationError, match="older_then"):
        jsonschema.validate({"defaults": {"vacuum": {"older_then": "7d"}}}, shipped)
