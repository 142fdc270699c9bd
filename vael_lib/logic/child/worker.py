"""The child process that grounds and compiles: a JSON request in, a JSON reply out."""

import contextlib
import faulthandler
import gc
import json
import os
import signal
import sys
import threading
import time
from typing import NoReturn

from vael_lib.logic.child.compilation import Compilation
from vael_lib.logic.limits import Limits


def main() -> NoReturn:
    """Work in a thread with a large stack, while this one watches the time and the parent."""
    request = json.load(sys.stdin)
    limits = Limits(**request.pop("limits"))
    compilation, replies = Compilation(limits=limits, **request), []
    sys.setrecursionlimit(100_000)
    gc.set_threshold(100_000)  # grounding makes many objects, and keeps most
    # PySDD needs some 50 kB of stack for each variable. Only what it touches takes memory.
    for megabytes in 2000, 250, 16:
        _confine(limits, stack := megabytes * 2**20)
        with contextlib.suppress(ValueError, RuntimeError):  # more than this system grants
            threading.stack_size(stack)
            worker = threading.Thread(
                target=lambda: replies.append(compilation.answer()), daemon=True
            )
            worker.start()
            break
    while worker.is_alive() and time.process_time() < limits.seconds:
        if os.name == "posix" and os.getppid() != int(sys.argv[1]):
            os._exit(1)
        worker.join(0.1)
    reply = compilation.refusal("seconds") if worker.is_alive() else replies[0]
    print(reply, file=sys.__stdout__, flush=True)
    os._exit(0)  # skips the slow release of a large formula


def _confine(limits: Limits, stack: int) -> None:
    """Cap the memory, and set a timer that also ends a long call into C."""
    if sys.platform == "win32":  # which has no timer of CPU time
        faulthandler.dump_traceback_later(min(4 * limits.seconds + 10, 1e6), exit=True)
    else:
        signal.setitimer(signal.ITIMER_PROF, min(limits.seconds + 1, 1e6))
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError, OverflowError):  # above the system's own cap
            resource.setrlimit(resource.RLIMIT_DATA, (int(limits.memory_mb * 2**20) + stack,) * 2)


if __name__ == "__main__":
    main()
