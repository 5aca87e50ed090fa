"""An estimator and a data request, from a YAML file and the command line's options. The options win."""

import math
from dataclasses import fields
from typing import Any

import yaml

from classpull.engines import inside_job
from classpull.errors import InputError
from classpull.estimators.centroid import CentroidTransformer
from classpull.estimators.mahalanobis import MahalanobisAutoencoder
from classpull.io.dataset import Request
from classpull.io.location import Location

METHODS: dict[str, Any] = {"centroid": CentroidTransformer, "mahalanobis": MahalanobisAutoencoder}


def read_yaml(path: str | None) -> dict[str, Any]:
    if path is None:
        return {}
    where = Location.of(path)
    if not where.exists():
        raise InputError(f"There is no settings file at {where}.")
    try:
        values = yaml.safe_load(where.read()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{where} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{where} should hold lines of `setting: value`.")
    return values


def ray_setting(option: str | None, from_file: Any = None) -> Any:
    """--ray names the address and leaves the file's other Ray settings. A job uses its cluster unasked."""
    if option and isinstance(from_file, dict):
        return from_file | {"address": option}
    return option or from_file or ("auto" if inside_job() else None)


def build_estimator(
    config: str | None, method: str | None, ray: str | None, seed: int | None, unlabeled_value: str | None
) -> tuple[Any, set[str]]:
    """The estimator, and the names of the settings that the user gave."""
    values = read_yaml(config)
    in_file = values.pop("method", "centroid")
    if (method := method or in_file) not in METHODS:
        raise InputError(f"method={method!r} should be 'centroid' or 'mahalanobis'.")
    if "lr" in values:
        values["learning_rate"] = values.pop("lr")
    values["ray"] = ray_setting(ray, values.get("ray"))
    if seed is not None:
        values["random_state"] = seed
    if unlabeled_value is not None:
        number = unlabeled_value.lstrip("-").isdigit()
        values["unlabeled_value"] = (
            int(unlabeled_value) if number else None if unlabeled_value.lower() == "none" else unlabeled_value
        )
    settings = METHODS[method].settings_type.checked(values)
    return METHODS[method](**{name: getattr(settings, name) for name in values}), set(values)


def take_request(options: dict[str, Any], estimator: Any = None) -> Request:
    """Remove the options that describe DATA from `options`. An estimator's settings may describe it too."""
    given = {field.name: options.pop(field.name) for field in fields(Request) if field.name in options}
    described = {name: value for name, value in given.items() if value is not None or name == "transpose"}
    if described.get("decimal") not in (None, ".", ","):
        raise InputError(f"--decimal {described['decimal']} should be a point or a comma.")
    if estimator is not None:
        described["unlabeled_value"] = estimator.unlabeled_value
        named = {name for role in ("keep", "drop", "use", "categorical") for name in described.get(role, ())}
        for name, role in (estimator.column_roles or {}).items():
            described[role] = [*described.get(role, ()), *({name} - named)]
    return Request(**described, values=dict(map(_word_and_value, options.pop("value") or ())))


def _word_and_value(option: str) -> tuple[str, float | None]:
    word, _, value = option.rpartition("=")
    try:
        if word.strip() and (not value.strip() or math.isfinite(float(value))):
            return word.strip(), float(value) if value.strip() else None
    except ValueError:
        pass
    raise InputError(f"--value {option!r} should be WORD=NUMBER, or WORD= for a missing cell.")
