"""A search's Optuna study, in a journal file that a later run can go on from."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend, JournalStorage

from classpull.io.location import Location

NAME = "classpull"
Record = dict[str, Any]


class _Journal(BaseJournalBackend):
    """Optuna's own file backend appends and locks, which storage behind a URI cannot do."""

    def __init__(self, where: Location | None) -> None:
        self.where, self.logs = where, json.loads(where.read()) if where and where.exists() else []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += json.loads(json.dumps(logs))
        if self.where:
            self.where.write(json.dumps(self.logs))


class Study:
    """What the sampler has learned, and each finished trial's record."""

    def __init__(self, where: Location | None) -> None:
        self.storage = JournalStorage(_Journal(where))
        self.study = optuna.create_study(
            storage=self.storage, study_name=NAME, direction="maximize", load_if_exists=True
        )

    @property
    def name(self) -> str:
        return self.study.study_name

    @property
    def records(self) -> list[Record]:
        return [record for key, record in self.study.user_attrs.items() if key.isdigit()]

    def add(self, record: Record) -> None:
        self.study.set_user_attr(str(len(self.records)), record)


@contextmanager
def quiet_study(where: Location | None) -> Iterator[Study]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.ERROR)
    try:
        yield Study(where)
    finally:
        optuna.logging.set_verbosity(verbosity)
