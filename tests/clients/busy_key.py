"""Steady reads of one key, for the programs that test_early_refresh.py runs."""

import time
from concurrent.futures import ThreadPoolExecutor


def read_steadily(read, traffic):
    """Fills the cache with one visit, then makes more at a fixed rate, however long each takes.

    `read` takes the visit's number, and caches that on a miss. So each value names the visit that loaded it.
    """

    def visit(number):
        began = time.time()
        loader = read(number)
        return {"number": number, "began": began, "ended": time.time(), "loader": loader}

    first, later = visit(0), []
    start = time.monotonic()
    with ThreadPoolExecutor(64) as threads:
        for turn in range(traffic["rate"] * traffic["seconds"]):
            time.sleep(max(0, start + turn / traffic["rate"] - time.monotonic()))
            later.append(threads.submit(visit, turn + 1))
    return [first, *(each.result() for each in later)]
