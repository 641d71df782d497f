import subprocess
import sys

import pytest
from airflow.providers_manager import ProvidersManager

from tablewright import errors, operators, results, sensors
from tablewright.core.errors import TablewrightError
from tests.support.signatures import own_defaults

TASKS = [getattr(module, name) for module in (operators, sensors) for name in module.__all__]


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(run.stdout.split())


def test_airflow_discovers_the_provider():
    provider = ProvidersManager().providers["airflow-provider-tablewright"]

    assert provider.data["operators"][0]["python-modules"] == [operators.__name__]


def test_what_a_dag_file_imports_loads_no_data_library():
    loaded = modules_after(
        "from tablewright import changes, errors, fleet, operators, results, sensors"
    )

    assert "tablewright.operators.compact" in loaded
    assert not loaded & {"pyarrow", "numpy", "fastavro", "sqlglot", "tablewright.core.formats"}


def test_the_command_loads_neither_airflow_nor_another_engine(shop):
    loaded = modules_after(f"from tablewright.cli.main import run; run(['files', '{shop.orders}'])")

    assert "tablewright.core.delta.replay" in loaded
    assert not loaded & {"airflow", "deltalake", "pyiceberg", "sqlalchemy", "sqlglot"}


@pytest.mark.parametrize("task_class", TASKS)
def test_every_argument_is_stored_and_templated(task_class):
    arguments = {name: f"{{{{ {name} }}}}" for name in own_defaults(task_class)}

    task = task_class(task_id="task", **arguments)

    assert {name: getattr(task, name) for name in task.template_fields} == arguments


def test_every_error_and_result_is_public():
    assert {error.__name__ for error in TablewrightError.__subclasses__()} <= set(errors.__all__)
    assert {each.__name__ for each in results.Result.__subclasses__()} <= set(results.__all__)
