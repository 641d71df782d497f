"""A scenario in a process of its own, killed while it works."""

import multiprocessing
import signal
import time

from tests.support.faults.injection import Injector
from tests.support.faults.scenarios import SCENARIOS

_PATIENCE = 120
# Each process is forked from one that has done the imports, which take longer than the work.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "tablewright.core.formats"])


def kill_during(name, folder, call, delay):
    """SIGKILL follows `delay` seconds after `call` starts. Whether the work was still going on."""
    listener, speaker = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_work, args=(name, folder, call, speaker))
    process.start()
    speaker.close()
    with listener:
        try:
            assert listener.poll(_PATIENCE)
            # A read that is made ahead, and proves needless, is not made in every run.
            if listener.recv() != "reached":
                return False
            time.sleep(delay)
        finally:
            process.kill()
            process.join()
        assert process.exitcode == -signal.SIGKILL
        try:
            listener.recv()
        except EOFError:
            return True
    return False


def _work(name, folder, call, speaker):
    kind, scenario = SCENARIOS[name]
    with Injector(
        folder, on_call=lambda each: each == call and speaker.send("reached")
    ).installed():
        scenario.run(kind(folder))
    speaker.send("finished")
    time.sleep(_PATIENCE)
