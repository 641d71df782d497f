"""Seeded Hypothesis runs, and small changes to valid input, which reach further than noise does."""

import copy

import hypothesis
from hypothesis import strategies as st

from tests.support.soak import SEED, SOAK

# Validating makes Hypothesis import its module now. Inside a test, pytest's parse of that module
# can race with another thread, and fail on Python 3.11 (python/cpython#106905).
_RANDOMS = st.randoms(use_true_random=True)
_RANDOMS.validate()


def fuzz(quick, soak):
    """The numbers of examples. A failure is not shrunk in a quick run, which has no time for it."""
    phases = [hypothesis.Phase.explicit, hypothesis.Phase.generate]
    settings = hypothesis.settings(
        max_examples=soak if SOAK else quick,
        phases=[*phases, hypothesis.Phase.shrink] if SOAK else phases,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    return lambda test: hypothesis.seed(SEED)(settings(test))


# Enormous and negative lengths, as Avro, Thrift and the fixed-width formats spell them.
_LENGTHS = (b"\xfe" + b"\xff" * 7 + b"\x7f", b"\xff" * 4 + b"\x0f", b"\xff" * 4, b"\x7f", bytes(4))


@st.composite
def changed_bytes(draw, data):
    changed, place = bytearray(data), draw(_RANDOMS)
    for _ in range(draw(st.integers(1, 3))):
        at = place.randrange(len(changed) + 1)
        new = draw(st.binary(max_size=3) | st.sampled_from(_LENGTHS))
        changed[at : at + draw(st.sampled_from([len(new), len(new), 0, 1, len(data)]))] = new
    return bytes(changed)


def nested_lists(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


_ABSENT = object()
_ODD_VALUES = (
    *(_ABSENT, None, True, 0, -1, 7, 2**31, 2**63 - 1, 2**64, 0.5, float("inf")),
    *("", "x", "7", "\0", "\ud800", "decimal(99,0)", [], [None], ["x"], {}, {"x": {}}),
    nested_lists(300),
)


def _places(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield (*path, key)
        if isinstance(member, dict | list):
            yield from _places(member, (*path, key))


@st.composite
def changed_json(draw, document):
    """One member, at any depth, is left out or has an odd value."""
    choose = draw(_RANDOMS).choice
    changed = holder = copy.deepcopy(document)
    (*parents, key), value = choose([*_places(document)]), choose(_ODD_VALUES)
    hypothesis.note(f"{[*parents, key]} = {value!r:.40}")
    for parent in parents:
        holder = holder[parent]
    if value is _ABSENT:
        del holder[key]
    else:
        holder[key] = value
    return changed


def sentences(words):
    """Text from a grammar's own words, in any order, with a little noise."""
    word = st.sampled_from(words.split())
    parts = st.lists(word | word | st.just(" ") | st.text(max_size=2), max_size=12)
    return st.builds(str.join, st.sampled_from(["", " "]), parts)


@st.composite
def changed_text(draw, samples, words):
    text, place = draw(st.sampled_from(samples)), draw(_RANDOMS)
    for _ in range(draw(st.integers(1, 2))):
        at = place.randrange(len(text) + 1)
        new = draw(st.sampled_from(words.split()) | st.text(max_size=2))
        text = text[:at] + new + text[at + place.choice([0, 0, 1, 4]) :]
    return text
