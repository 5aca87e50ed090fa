"""Ray Train's trainers, less two helper processes that each cost seconds to start. Train's controller loads this."""

from typing import Any

from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list) -> dict[str, list]:
        return {"dataset_shard_provider": [None] * len(workers)}


def lean(trainer: Any) -> Any:
    """Workers fetch their own shards, and the controller shares its fate with the job, which frees what it held."""

    class Lean(trainer):
        def _create_default_callbacks(self) -> list:
            unneeded = DatasetsCallback | PlacementGroupCleanerCallback
            return [_NoDatasets(), *(c for c in super()._create_default_callbacks() if not isinstance(c, unneeded))]

    return Lean
