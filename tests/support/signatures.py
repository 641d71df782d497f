"""The keyword arguments that Tablewright's operators and sensors add to Airflow's."""

import inspect


def own_defaults(task_class):
    """Name to default, which is `inspect.Parameter.empty` for a required argument."""
    return {
        name: parameter.default
        for base in reversed(task_class.__mro__)
        if base.__module__.startswith("tablewright.")
        for name, parameter in inspect.signature(base.__init__).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
