"""The last stage: the trained parts become one model that reads and writes the user's own columns."""

import torch

from classpull.core import novelty, regressors
from classpull.core.decoding import output_layer
from classpull.core.latents import Encoded
from classpull.core.metric import unit_volume
from classpull.core.model import Model
from classpull.core.numerics import Weights, even_sample, view
from classpull.core.plan import Plan
from classpull.core.preparation import Lens, Rows
from classpull.core.probe import fit_probe
from classpull.core.scaling import Scaler

NOVELTY_ROWS = 10_000


def assemble(rows: Rows, lens: Lens, encoded: Encoded, slices: list[Weights], plan: Plan) -> Model:
    weights = encoded.weights | novelty_model(rows, lens.scaler, plan.seed).weights
    if not plan.paper:
        weights |= output_layer(encoded, rows, lens.scaler, plan)
    if lens.basis is not None:
        weights["encoder.0.weight"] = weights["encoder.0.weight"] @ lens.basis
    if (factor := weights.get("metric.factor")) is not None:
        weights["metric.factor"] = unit_volume(factor if lens.basis is None else lens.basis.T @ factor)
    if not plan.label_weight:
        weights["head.0.weight"], weights["head.0.bias"] = fit_probe(view(encoded.latents), view(rows.labels))
    if slices:
        weights |= regressors.join(slices)
        if not plan.paper:  # a row far from all the training rows still lands among the centres
            weights["regressors.bounds"] = torch.stack(encoded.centres.aminmax(dim=0))
    return Model({name: value.contiguous() for name, value in weights.items()})


def novelty_model(rows: Rows, scaler: Scaler, seed: int) -> Model:
    """The part of a model that needs no network: it can scale rows and score their novelty."""
    some = even_sample(rows.labels, NOVELTY_ROWS, seed)
    weights = {f"scaler.{name}": value for name, value in scaler.tensors().items()}
    return Model(weights | novelty.fit(scaler(rows.labelled[some]), view(rows.labels[some]), seed))
