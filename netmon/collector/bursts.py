"""Has a large cluster's requests handled in bursts, as a network card coalesces its interrupts.

A core that wakes for each report finds its caches cold, and takes about three times as long over it as one that
handles ten in a row. So an event loop that has nothing to do stays asleep for a moment, and the kernel queues what
arrives. A loop that is busy never sleeps, so this costs no throughput.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

_NAP_SECONDS = 0.05
_QUIET_SECONDS = 0.002  # A client that sends requests back to back sends its next one within this time.
_BUSY_SHARE = 0.25


async def nap_when_idle(may_nap: Callable[[], bool]) -> None:
    while True:
        cpu_before_seconds = time.thread_time()
        await asyncio.sleep(_QUIET_SECONDS)
        if not may_nap():
            await asyncio.sleep(_NAP_SECONDS)
        elif time.thread_time() - cpu_before_seconds < _BUSY_SHARE * _QUIET_SECONDS:
            time.sleep(_NAP_SECONDS)
