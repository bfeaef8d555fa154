"""python main.py CLIENT: the cache-aside application in Python. application.py describes its input and output."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from caches import Cache, connect

NO_ROW = 0
#: More than can ever be busy, so that no read waits for a thread.
THREADS = 2000

output_lock = threading.Lock()


class DatabaseError(Exception):
    pass


class Shop:
    def __init__(self, plan: dict[str, Any], caches: list[Cache], zero: float) -> None:
        self.plan = plan
        self.caches = caches
        self.zero = zero
        self.locks: dict[tuple[Cache, str], threading.Lock] = {}

    def now(self) -> float:
        return time.time() - self.zero

    def run(self) -> None:
        with ThreadPoolExecutor(THREADS) as threads:
            for read in self.plan["reads"]:
                time.sleep(max(0, read["due"] - self.now()))
                threads.submit(self.serve, read)

    def serve(self, read: dict[str, Any]) -> None:
        outcome = {"id": read["id"], "loads": []}
        try:
            outcome["version"] = self.fetch(self.caches[read["instance"]], read["key"], read["inner"], outcome["loads"])
        except DatabaseError:
            outcome["error"] = "database"
        except Exception as error:
            outcome["error"] = f"{type(error).__name__}: {error}"
        say(outcome | {"ended": self.now()})

    def fetch(self, cache: Cache, key: str, inner: str | None, loads: list[object]) -> int:
        if cached := cache.get(key):
            return int(cached)
        if (pause := self.plan["double_check_after"]) is None:
            return self.fill(cache, key, inner, loads)
        with self.locks.setdefault((cache, key), threading.Lock()):
            time.sleep(pause)
            return int(cache.get(key) or self.fill(cache, key, inner, loads))

    def fill(self, cache: Cache, key: str, inner: str | None, loads: list[object]) -> int:
        if inner:
            self.fetch(cache, inner, None, loads)
        version = self.load(key, loads)
        if version != NO_ROW:
            cache.set(key, str(version), self.plan["ttl_ms"])
        return version

    def load(self, key: str, loads: list[object]) -> int:
        began = self.now()
        history = self.plan["rows"][key]
        row = next((state for state in reversed(history) if state["since"] <= began), history[0])
        time.sleep(row["load_time"])
        loads.append({"key": key, "began": began, "ended": self.now()})
        if row["fails"]:
            raise DatabaseError
        return int(row["version"])


def say(message: object) -> None:
    with output_lock:
        print(json.dumps(message), flush=True)


def main() -> None:
    for line in sys.stdin:
        plan = json.loads(line)
        caches = [connect(sys.argv[1], port, plan["look"]) for port in plan["ports"]]
        say("ready")
        Shop(plan, caches, zero=float(input())).run()
        for cache in caches:
            cache.close()
        say("closed")


if __name__ == "__main__":
    main()
