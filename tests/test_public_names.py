"""A program that was written against a release must keep working in every later one."""

import re
from pathlib import Path

import tablewright
from tests.support.public_names import MODULES, offered, recorded


def test_nothing_that_was_promised_has_gone():
    assert sorted(recorded() - offered()) == []


def test_every_new_promise_is_recorded():
    assert sorted(offered() - recorded()) == [], "run: python -m tests.support.public_names"


def test_only_the_public_modules_list_names():
    root = Path(tablewright.__file__).parent
    listing = (p for p in root.rglob("*.py") if re.search("^__all__", p.read_text(), re.MULTILINE))
    names = (".".join(path.relative_to(root.parent).with_suffix("").parts) for path in listing)

    assert sorted(name.removesuffix(".__init__") for name in names) == list(MODULES)
