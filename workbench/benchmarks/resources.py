"""Measuring time and memory."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")
# ru_maxrss would include the parent's memory at the fork.
_REPORT_PEAK = """
import json, psutil, re, sys
if sys.platform == "linux":
    peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
else:
    peak = psutil.Process().memory_info().rss
print(json.dumps({"peak_bytes": peak, **result}))
"""


def timed(
    function: Callable[..., _Result], *arguments: Any, **options: Any
) -> tuple[_Result, float]:
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def cpu_timed(
    function: Callable[..., _Result], *arguments: Any, **options: Any
) -> tuple[_Result, float]:
    """A busy machine distorts CPU time far less than the clock's. It is never zero."""
    start = time.process_time()
    result = function(*arguments, **options)
    return result, max(time.process_time() - start, 1e-9)


def in_fresh_process(code: str) -> dict[str, float]:
    """Run `code`, which may fill the dict `result`; returns that and `peak_bytes`."""
    command = [sys.executable, "-c", f"result = {{}}\n{code}\n{_REPORT_PEAK}"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])
