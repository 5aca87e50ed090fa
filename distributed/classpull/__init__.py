"""Learn a map that pulls each row toward the centre of its class, in your own columns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from classpull import openmp  # noqa: F401  It has to come before torch.

__version__ = "0.1.0"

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
