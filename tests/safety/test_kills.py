"""SIGKILL at random moments: no handler runs, and no buffer is flushed."""

import itertools
import random
import subprocess
import sys

import pytest

from tests.support.faults.killing import kill_during
from tests.support.faults.scenarios import SCENARIOS, Trial
from tests.support.soak import SEED, SOAK

WRITING = [name for name, (_, scenario) in SCENARIOS.items() if not scenario.is_read_only]
KILLS = 4 if SOAK else 2
MAX_ATTEMPTS = 50
MAX_DELAY = 0.002


def calls_to_aim_at(trial):
    """From the first that changes a file, but for the many small ones on streams."""
    calls = itertools.dropwhile(lambda call: call.action != "create", trial.calls)
    return sorted(call for call in calls if call.action not in ("read", "write"))


@pytest.mark.parametrize("name", WRITING if SOAK else random.Random(SEED).sample(WRITING, 4))
def test_a_kill_leaves_the_old_or_the_new_table_and_a_rerun_finishes(name, tmp_path, tally):
    trial, rng = Trial(name, tmp_path), random.Random(f"{SEED} {name}")
    calls, kills = calls_to_aim_at(trial), 0

    for _ in range(MAX_ATTEMPTS):
        trial.reset()
        call = rng.choice(calls)
        print(f"Seed {SEED}: killing after {call}.")
        kills += kill_during(name, tmp_path, call, rng.uniform(0, MAX_DELAY))
        trial.assert_old_or_new()
        trial.assert_rerun_finishes()
        if kills == KILLS:
            break

    assert kills == KILLS
    tally("SIGKILLs of a working process", kills)


TERMINATED_AS_IT_COMMITS = """
import os, signal, sys
from tablewright.cli.main import main

def link(*paths, real=os.link):
    real(*paths)
    signal.raise_signal(signal.SIGTERM)

os.link = link
sys.exit(main())
"""


@pytest.mark.parametrize(("table", "path"), [("delta", "."), ("iceberg-folder", "db/t")])
def test_a_command_that_is_terminated_as_it_commits_keeps_its_files(table, path, tmp_path):
    trial = Trial(f"{table}-compact", tmp_path)
    words = ["compact", tmp_path / path, "--min-input-files=2", "--delete-file-threshold=1"]

    ended = subprocess.run(
        [sys.executable, "-c", TERMINATED_AS_IT_COMMITS, *words], capture_output=True, text=True
    )

    assert (ended.returncode, "Interrupted" in ended.stderr) == (1, True)
    trial.assert_new()
