"""Learn a map that pulls each row toward the centre of its class, in your own columns."""

import contextlib
import ctypes
import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"


def _spins_already() -> bool:
    """Whether torch or another library has loaded GNU's OpenMP with its defaults. It reads its settings only then."""
    with contextlib.suppress(OSError, AttributeError):
        return "GOMP_SPINCOUNT" not in os.environ and bool(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD))
    return False


# An idle OpenMP thread spins for milliseconds by default, on a core that another program's threads are waiting for.
OPENMP_SPINS = _spins_already()
os.environ.setdefault("GOMP_SPINCOUNT", "500")

if TYPE_CHECKING:
    from classpull.config import RayConfig
    from classpull.errors import ClusterError, InputError
    from classpull.estimators.centroid import CentroidTransformer
    from classpull.estimators.classifier import CentroidClassifier
    from classpull.estimators.labelling import audit, suggest
    from classpull.estimators.loading import load
    from classpull.estimators.mahalanobis import MahalanobisAutoencoder
    from classpull.estimators.splitting import LabelledKFold
    from classpull.evaluation.protocol import evaluate
    from classpull.tuning.search import trainable, tune

# Imported on first use, so that `classpull --help` and Ray's workers load only what they need.
_HOMES = {
    "CentroidClassifier": "estimators.classifier",
    "CentroidTransformer": "estimators.centroid",
    "ClusterError": "errors",
    "InputError": "errors",
    "LabelledKFold": "estimators.splitting",
    "MahalanobisAutoencoder": "estimators.mahalanobis",
    "RayConfig": "config",
    "audit": "estimators.labelling",
    "evaluate": "evaluation.protocol",
    "load": "estimators.loading",
    "suggest": "estimators.labelling",
    "trainable": "tuning.search",
    "tune": "tuning.search",
}
__all__ = [
    "CentroidClassifier",
    "CentroidTransformer",
    "ClusterError",
    "InputError",
    "LabelledKFold",
    "MahalanobisAutoencoder",
    "RayConfig",
    "audit",
    "evaluate",
    "load",
    "suggest",
    "trainable",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'classpull' has no attribute {name!r}")
    return getattr(import_module(f"classpull.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
