import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.shop import COMMITS


def test_a_terminal_gets_a_bar_and_standard_output_only_the_result(shop):
    screen, terminal = pty.openpty()
    command = [Path(sys.executable).with_name("tablewright"), "compact", shop.orders, "--json"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        drawn = b""
        # Linux raises once the other end is closed.
        with suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while chunk := reader.read(4096):
                drawn += chunk
        result = json.load(run.stdout)

    assert result["rewritten_data_files"] == COMMITS
    plain = re.sub(r"\x1b\[[?\d;]*\w", "", drawn.decode())
    assert re.search(r"━{10,} ([\d,]+) of \1 \w+", plain), plain
    assert drawn.rfind(b"\x1b[?25h") > drawn.rfind(b"\x1b[?25l"), "the cursor stays hidden"
