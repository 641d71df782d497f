"""The watcher's own loop. A real triggerer runs it in the interop tests."""

import asyncio
from datetime import timedelta

import pytest
from airflow.sdk.module_loading import import_string
from deltalake import write_deltalake

from tablewright.errors import InvalidArgumentError
from tablewright.triggers import NewDataTrigger
from tests.support.shop import batch


class StateStore(dict):
    async def aget(self, key):
        return self.get(key)

    async def aset(self, key, value):
        self[key] = value


def first_event(table, store, meanwhile=lambda: None):
    """The triggerer dies as soon as it has the event."""
    path, kwargs = NewDataTrigger(table=table, poke_interval=timedelta(seconds=0.01)).serialize()
    trigger = import_string(path)(**kwargs)
    trigger.asset_state_store = store

    async def watch():
        event = asyncio.ensure_future(anext(trigger.run()))
        while not store:
            await asyncio.sleep(0.02)
        meanwhile()
        return await asyncio.wait_for(event, 60)

    return asyncio.run(watch()).payload


def test_a_table_that_appears_later_is_reported_and_again_after_a_crash(tmp_path):
    store = StateStore()

    event = first_event(tmp_path / "t", store, lambda: write_deltalake(tmp_path / "t", batch(0)))

    assert (event["reason"], event["version"]) == ("commit", 0)
    assert first_event(tmp_path / "t", store) == event


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": "abfs://box/t?sig=secret"}, "holds a signature or a password"),
        ({"table": "db.t", "poke_interval": 0}, "poke_interval must be"),
        ({"table": "db.t", "poke_interval": "soon"}, "poke_interval must be"),
    ],
)
def test_what_must_not_be_stored_is_refused_when_the_dag_is_parsed(arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        NewDataTrigger(**arguments)
