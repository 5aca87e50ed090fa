"""Processes that import what a later stage needs while an earlier one runs.

Ray gives a new task or actor an idle process of the same runtime environment, but soon ends idle ones. So each of
these runs a task, which reserves nothing, until it is wanted.
"""

import secrets
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_put


class Standby:
    def __init__(self) -> None:
        self.key, self.tasks = f"classpull-standby-{secrets.token_hex(8)}", list[ray.ObjectRef]()

    def add(self, load: Callable[[], object], **options: Any) -> None:
        _internal_kv_put(self.key, "wait")
        self.tasks.append(_stand_by.options(**options).remote(load, self.key))

    def release(self, patience: float = 0) -> None:
        """Wait up to `patience` seconds for the processes to be idle."""
        if self.tasks:
            _internal_kv_del(self.key)
            ray.wait(self.tasks, num_returns=len(self.tasks), timeout=patience)
            self.tasks = []


@ray.remote(num_cpus=0, max_retries=0)
def _stand_by(load: Callable[[], object], key: str) -> None:
    load()
    while _internal_kv_get(key):
        time.sleep(0.1)
