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

NOVELTY_ROWS = 10_000


def assemble(rows: Rows, lens: Lens, encoded: Encoded, slices: list[Weights], plan: Plan) -> Model:
    weights = encoded.weights | {f"scaler.{name}": value for name, value in lens.scaler.tensors().items()}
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
    some = even_sample(rows.labels, NOVELTY_ROWS, plan.seed)
    weights |= novelty.fit(lens.scaler(rows.labelled[some]), view(rows.labels[some]), plan.seed)
    return Model({name: value.contiguous() for name, value in weights.items()})
