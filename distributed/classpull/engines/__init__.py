"""Where the stages run: in this process, or on Ray. Ray is imported only when it is asked for."""

import os
import sys
from collections.abc import Callable
from typing import Any

from classpull.config import RayConfig
from classpull.openmp import sharing_cores
from classpull.progress import Progress, silent


def inside_job() -> bool:
    """Whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def is_dataset(X: Any) -> bool:
    return "ray.data" in sys.modules and isinstance(X, sys.modules["ray.data"].Dataset)


def _address(ray: RayConfig | str) -> str:
    return ray if isinstance(ray, str) else ray.address or ("auto" if inside_job() else "local")


def is_private(ray: RayConfig | str) -> bool:
    return _address(ray) == "local"


def execute[T](work: Callable[[Any], T], ray: RayConfig | str | None, progress: Progress = silent) -> T:
    """Call `work(engine)` with the engine that `ray` names. On a private Ray, `work` is pickled."""
    if ray is None:
        from classpull.engines.local import LocalEngine

        with sharing_cores():
            return work(LocalEngine(progress))
    config = RayConfig(ray) if isinstance(ray, str) else ray
    if is_private(ray):
        from classpull.engines.ray.private import on_private_ray

        return on_private_ray(work, config, progress)
    from classpull.engines.ray.connection import on_cluster

    return on_cluster(work, _address(ray), config, progress)
