"""Validated settings, and the papers' presets.

A value that the user gives comes first, then the preset's, then one that `planning.py` derives from the data.
"""

from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator

from classpull.errors import InputError, did_you_mean

Auto = Literal["auto"]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Scaling = Literal[
    "standard", "relevance", "selective", "shared", "relevance-root", "shared-root", "decorrelated", "mixed",
    "counts", "counts-relevance", "derivatives", "convolutions", "spectrum",
]  # fmt: skip

ABOUT_THE_RUN = ("ray", "checkpoints", "device", "verbose")
"""Settings that say where a fit ran. A saved model leaves them behind."""
DEPTHS = (1, 2, 3, 4, 5, 7, 10, 15, 20)


def _table_2(hidden: int, latent: int, batch_size: int, epochs: int, scaling: str) -> dict[str, Any]:
    return {
        "hidden_sizes": (hidden,),
        "latent_size": latent,
        "batch_size": batch_size,
        "epochs": epochs,
        "scaling": scaling,
    }


PRESETS = {
    "paper-mnist": _table_2(512, 256, 50, 1200, "shared"),
    "paper-fashion-mnist": _table_2(512, 256, 50, 1200, "shared"),
    "paper-usps": _table_2(512, 128, 50, 600, "shared"),
    "paper-mstar": _table_2(256, 64, 50, 100, "shared") | {"learning_rate": 1e-4},  # or it memorises the speckle
    "paper-wdbc": _table_2(32, 16, 10, 200, "standard"),
    "paper": {"depth": "auto", "scaling": "standard"},
}


class _Checked(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Validate, and report every bad value at once."""
        plain = {k: v.tolist() if isinstance(v, np.generic | np.ndarray) else v for k, v in values.items()}
        plain |= {k: str(v) for k, v in plain.items() if isinstance(v, PurePath)}
        try:
            return cls.model_validate(plain)
        except ValidationError as error:
            raise InputError(_explain(error, plain, cls.model_fields)) from None


def _explain(error: ValidationError, values: Mapping[str, Any], known: Iterable[str]) -> str:
    reasons: dict[str, list[str]] = {}
    for problem in error.errors():
        name, *inner = problem["loc"]
        reason = problem["msg"].removeprefix("Input should be ")
        if problem["type"] == "extra_forbidden" and inner:
            reason = f"without the unknown key {inner[-1]!r}.{did_you_mean(str(inner[-1]), RayConfig.model_fields)}"
        reasons.setdefault(str(name), []).append(reason)
    return "\n".join(
        f"{name}={values[name]!r} should be {', or '.join(dict.fromkeys(why))}."
        if name in known
        else f"{name!r} is not a setting.{did_you_mean(name, known)}"
        for name, why in reasons.items()
    )


class RayConfig(_Checked):
    """Where and how a fit runs on Ray."""

    address: str | None = None
    """"local": a private Ray. "auto" or host:port: a cluster. None: the job's cluster, or else "local"."""
    num_workers: PositiveInt = 1
    """Data-parallel workers that train the autoencoder."""
    use_gpu: bool | None = None
    """None: if the cluster has one now. True: wait for one."""
    resources: dict[str, Rate] = {}
    """What each autoencoder worker reserves besides, such as {"CPU": 4} or an accelerator type."""
    gpu_fraction: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of a GPU that a regressor task, a fold task or a trial takes."""
    wait_seconds: Weight | None = None
    """How long to wait for resources. None: 600, or 5 for nodes that a fixed cluster does not have."""

    def __init__(
        self,
        address: str | None = None,
        num_workers: int = 1,
        use_gpu: bool | None = None,
        resources: Mapping[str, float] | None = None,
        **others: Any,
    ) -> None:
        leading = {"address": address, "num_workers": num_workers, "use_gpu": use_gpu, "resources": resources or {}}
        super().__init__(**leading, **others)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # validate mappings directly


class Settings(_Checked):
    """What both methods share. The estimators' docstrings describe each field."""

    epochs: PositiveInt | Auto = "auto"
    batch_size: PositiveInt | Auto = "auto"
    learning_rate: Rate | Auto = "auto"
    weight_decay: Weight | Auto = "auto"
    noise: Weight | Auto = "auto"
    label_weight: Weight | Auto = "auto"
    scaling: Scaling | Auto = "auto"
    signal_shape: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=2)] | Auto | None = "auto"
    column_roles: dict[str, Literal["keep", "drop", "use", "categorical"]] | None = None
    unlabeled_value: int | float | str | None = "auto"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    precision: Literal["auto", "float32"] = "auto"
    ray: RayConfig | str | None = None
    checkpoints: Any = None
    random_state: Annotated[int, Field(ge=0)] | None = None
    verbose: bool = False

    @field_validator("column_roles", mode="before")
    @classmethod
    def _names_as_text(cls, roles: Any) -> Any:
        return {str(name): role for name, role in roles.items()} if isinstance(roles, Mapping) else roles

    def value(self, name: str, otherwise: Any) -> Any:
        """The user's value for a setting, or else the preset's, or else `otherwise`."""
        given, preset = getattr(self, name), getattr(self, "preset", None)
        if given != type(self).model_fields[name].default:
            return given
        return PRESETS[preset].get(name, otherwise) if preset else otherwise


class CentroidSettings(Settings):
    preset: Literal["paper-mnist", "paper-fashion-mnist", "paper-usps", "paper-mstar", "paper-wdbc"] | None = None
    hidden_sizes: tuple[PositiveInt, ...] | PositiveInt | Auto = "auto"
    latent_size: PositiveInt | Auto = "auto"
    image_shape: Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=3)] | None = None
    backbone: str | None = "auto"
    autoencoder: Literal["plain", "mahalanobis"] = "plain"
    output: Literal["input", "latent"] = "input"
    partners: PositiveInt | None = None
    pairing: Literal["auto", "stream", "closed"] = "auto"
    regressor_steps: PositiveInt | Auto = "auto"
    regressors_per_task: PositiveInt | Auto = "auto"


class MahalanobisSettings(Settings):
    preset: Literal["paper"] | None = None
    depth: Annotated[int, Field(ge=1, le=100)] | Auto | None = None
    hidden_size: PositiveInt | Auto = "auto"
    n_components: PositiveInt | Auto = "auto"
    metric_rank: PositiveInt | Auto = "auto"
    metric_weight: Weight = 1.0
