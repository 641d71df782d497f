"""Servers as child processes on loopback."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

HOST = "127.0.0.1"


def free_port():
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        return listener.getsockname()[1]


def accepts(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


@contextmanager
def serving(command, *, port, log, ready=None, env=None, timeout=120, **popen):
    """Run a server for the length of the block, which starts once `port` accepts and `ready()`.

    Its output goes to the file `log`, `env` adds to our environment, and the rest is for `Popen`.
    """
    with open(log, "ab") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(env or {})},
            start_new_session=True,
            **popen,
        )
    try:
        deadline = time.monotonic() + timeout
        while not ((port is None or accepts(port)) and (ready is None or ready())):
            if process.poll() is not None or time.monotonic() > deadline:
                tail = Path(log).read_text(errors="replace")[-3000:]
                raise RuntimeError(f"{command[0]} did not start:\n{tail}")
            time.sleep(0.1)
        yield process
    finally:
        _end(process)


def _end(process):
    """The server leads a process group of its own, so its children end with it."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
