"""The fourth stage: the rows' latents, and what the regressors should turn them into."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from classpull.core import network
from classpull.core.autoencoder import Trained
from classpull.core.kernels import HEAD_SHARPNESS, best_sharpness
from classpull.core.numerics import Weights, by_chunk, class_means, generator, rare_class_lift, sample, uniform, view
from classpull.core.pairs import Fold
from classpull.core.plan import Plan
from classpull.core.regressors import Examples
from classpull.core.teaching import Lesson

GUESSED_ROWS = 30_000
MANY_CLASSES = 32


@dataclass(frozen=True)
class Encoded:
    weights: Weights  # of an autoencoder whose latents are standardised on the labelled rows
    latents: np.ndarray  # (n, latent_size): the labelled rows
    labels: np.ndarray  # (n,)
    extras: np.ndarray  # (m, latent_size): unlabelled and made-up rows

    @property
    def centres(self) -> Tensor:
        return class_means(view(self.latents), view(self.labels), int(self.labels.max()) + 1)


def encode_rows(lesson: Lesson, trained: Trained, plan: Plan) -> Encoded:
    weights = dict(trained.weights)
    if not all(value.isfinite().all() for value in weights.values()):
        raise FloatingPointError("The autoencoder's training diverged. Lower learning_rate.")

    def encode(rows: np.ndarray) -> Tensor:
        return torch.cat([network.encode(weights, part) for part in view(rows).split(2048)])

    latents = encode(lesson.rows)
    extras = encode(lesson.extras[sample(len(lesson.extras), GUESSED_ROWS, plan.seed)])
    kept_back = view(lesson.label_weights == 0)
    if kept_back.any():
        scores = network.run(weights, "head", latents[kept_back])
        sharpness = best_sharpness(scores, view(lesson.labels)[kept_back], HEAD_SHARPNESS)
        weights |= {name: weights[name] * sharpness for name in ("head.0.weight", "head.0.bias")}

    std, mean = torch.std_mean(latents, 0, correction=0)
    std = std.clamp(min=max(float(std.max()) * 1e-3, 1e-6))
    last = f"encoder.{network.depth(weights, 'encoder') - 1}"
    weights[f"{last}.weight"] = weights[f"{last}.weight"] / std[:, None]
    weights[f"{last}.bias"] = (weights[f"{last}.bias"] - mean) / std
    for reader in ("decoder.0", "head.0") if plan.label_weight else ("decoder.0",):
        weights[f"{reader}.bias"] = weights[f"{reader}.bias"] + weights[f"{reader}.weight"] @ mean
        weights[f"{reader}.weight"] = weights[f"{reader}.weight"] * std
    encoded = Encoded(weights, ((latents - mean) / std).numpy(), lesson.labels, ((extras - mean) / std).numpy())
    if plan.label_weight and plan.regressor_schedule and lesson.labels.max() >= MANY_CLASSES:
        weights["encoder.centres"] = encoded.centres
    return encoded


def examples(encoded: Encoded, fold: Fold, plan: Plan) -> Examples:
    """Labelled rows aim at their folded partners, and extra rows at the centres of their guessed classes."""
    layers, inputs, targets = encoded.weights, encoded.latents, fold.targets
    weights = np.maximum(fold.counts, 1) if plan.paper else rare_class_lift(encoded.labels)
    if plan.label_weight:
        extras, rng = view(encoded.extras), generator(plan.seed, "borders")
        pool = torch.cat([view(inputs[sample(len(inputs), GUESSED_ROWS, plan.seed)]), extras])
        # Few real rows lie on a border between classes, which is where the map is hardest to learn.
        ends = pool[torch.randint(len(pool), (2, len(pool) // 2), generator=rng)]
        extras = torch.cat([extras, ends[0].lerp(ends[1], uniform(rng, ends.shape[1], 1))])
        centres = encoded.centres
        guessed = by_chunk(
            extras.numpy(), lambda part: network.guessed_centres(layers, view(part), centres), np.float32
        )
        weights = np.concatenate([weights, np.full(len(guessed), max(1, 3 * len(inputs) / len(guessed)))])
        inputs, targets = np.concatenate([inputs, extras.numpy()]), np.concatenate([targets, guessed])
    if "encoder.centres" in layers:
        inputs = by_chunk(inputs, lambda part: network.regressor_inputs(layers, view(part)), np.float32)
    return Examples(inputs, targets, (weights / weights.mean()).astype(np.float32))
