"""Search spaces: for each setting, a list of choices or a range {low, high, log}."""

from collections.abc import Mapping
from typing import Any

from classpull.config import ABOUT_THE_RUN, DEPTHS, CentroidSettings, Settings
from classpull.errors import InputError, did_you_mean
from classpull.planning import Shape

Space = dict[str, list[Any] | dict[str, Any]]

CENTROID: Space = {
    "hidden_sizes": [[128], [256], [512], [128, 128], [256, 256], [512, 256], [256, 256, 256]],
    "latent_size": [16, 32, 64],
    "noise": ["auto", 0.0, 0.1, 0.3, 0.6],
    "weight_decay": {"low": 1e-3, "high": 1.0, "log": True},
    "learning_rate": {"low": 2e-3, "high": 2e-2, "log": True},
}
MAHALANOBIS: Space = {"depth": list(DEPTHS), "hidden_size": [64, 128, 256, 512]}
NOT_SEARCHED = {*ABOUT_THE_RUN, "random_state", "unlabeled_value", "column_roles", "image_shape", "backbone"}
"""These say where a fit runs and what its data is. The best seed would be luck."""


def default_space(settings: Settings, shape: Shape) -> Space:
    """The method's space, less the settings that the user has fixed."""
    space = CENTROID if isinstance(settings, CentroidSettings) else MAHALANOBIS
    if space is MAHALANOBIS and shape.is_narrow:
        space = space | {"hidden_size": [32, 64, 128, 256]}  # wider layers would take most of the search's time
    fields = type(settings).model_fields
    free = {name: domain for name, domain in space.items() if getattr(settings, name) in (fields[name].default, "auto")}
    if not free:
        raise InputError(f"Nothing is left to search: the settings fix all of {', '.join(space)}.")
    return free


def checked_space(space: Mapping[str, Any], settings: Settings) -> Space:
    """Validate every choice and every end of a range, as the setting's own type."""
    known = sorted(set(type(settings).model_fields) - NOT_SEARCHED)
    if not space:
        raise InputError("The search space is empty.")

    def valid(name: str, value: Any) -> Any:
        return type(settings).checked({name: value}).model_dump(mode="json")[name]

    checked: Space = {}
    for name, domain in space.items():
        if name not in known:
            raise InputError(
                f"{name!r} cannot be searched.{did_you_mean(name, known) or ' Choose from ' + ', '.join(known)}"
            )
        if isinstance(domain, list | tuple) and domain:
            checked[name] = [valid(name, value) for value in domain]
        elif isinstance(domain, Mapping) and {"low", "high"} <= set(domain) <= {"low", "high", "log"}:
            low, high, log = valid(name, domain["low"]), valid(name, domain["high"]), bool(domain.get("log"))
            if not all(isinstance(end, int | float) for end in (low, high)) or low >= high or (log and low <= 0):
                raise InputError(f"The range of {name!r} needs numbers with low < high, and low > 0 if it is log.")
            checked[name] = {"low": low, "high": high, "log": log}
        else:
            raise InputError(f"The space of {name!r} should be a list of choices or {{low, high, log}}: {domain!r}.")
    return checked
