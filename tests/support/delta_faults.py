"""Local storage that lets a test act just before or after a log file appears."""

from contextlib import contextmanager

from tablewright.core.storage.files import Storage


class InterceptedStorage(Storage):
    """Each hook is called once, with the first atomic write whose location has the suffix."""

    def __init__(self, suffix=".json", *, before=None, after=None):
        super().__init__()
        self._suffix = suffix
        self._hooks = {"before": before, "after": after}

    @contextmanager
    def open_atomic(self, location, *, replace=False):
        with super().open_atomic(location, replace=replace) as output:
            yield output
            self._call("before", location)
        self._call("after", location)

    def _call(self, moment, location):
        if location.endswith(self._suffix) and (hook := self._hooks.pop(moment, None)):
            hook(location)


def raising(error):
    def hook(_):
        raise error

    return hook
