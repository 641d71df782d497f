"""The time as both formats record it."""

import time


def now_ms() -> int:
    return time.time_ns() // 10**6
