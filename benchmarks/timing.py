"""Timing shared by the speed benchmarks."""

import os
import platform
import time
from collections.abc import Callable
from typing import Any


def best_time(func: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """Return the shortest wall-clock time of some calls, and the last result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = func()
        times.append(time.perf_counter() - began)
    return min(times), result


def describe_machine() -> str:
    python = platform.python_version()
    return f"{platform.machine()}, {os.cpu_count()} cores, Python {python}"
