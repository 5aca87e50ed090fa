"""The training rows' latents."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from classpull.networks.autoencoder import Autoencoder
from classpull.networks.probe import fit_probe
from classpull.numerics.algebra import by_batch, class_means
from classpull.numerics.parts import Part
from classpull.numerics.sampling import sampled
from classpull.teachers.calibration import FOR_LOGITS, Calibration, best_sharpness, sharpness_for
from classpull.teachers.training_set import TrainingSet

EXTRA_ROWS = 30_000
"""The regressors learn from this many of the extra rows."""


@dataclass(frozen=True)
class Encoded(Part):
    network: Autoencoder  # whose latents are standardised on the labelled rows
    latents: Tensor  # (n, latent_size): the labelled rows
    labels: Tensor  # (n,)
    centres: Tensor  # (classes, latent_size)
    extras: Tensor  # (m, latent_size): unlabelled and made-up rows
    calibration: Calibration
    basis: Tensor | None  # the training set's

    def extended(self, latents: Tensor, labels: Tensor, centres: Tensor) -> "Encoded":
        """With more labelled rows, and the centres of all."""
        latents, labels = torch.cat([self.latents, latents]), torch.cat([self.labels, labels])
        return replace(self, latents=latents, labels=labels, centres=centres)


def encode_rows(data: TrainingSet, network: Autoencoder, seed: int) -> Encoded:
    """Standardise the latents, give the network a head if it has none, and calibrate that."""
    if not all(tensor.isfinite().all() for tensor in network.tensors().values()):
        raise FloatingPointError("The autoencoder's training diverged. Lower learning_rate.")
    latents = by_batch(network.encode, data.labelled)
    extras = by_batch(network.encode, sampled(data.extras, EXTRA_ROWS, seed))
    head, sharpness = network.head or fit_probe(latents, data.labels), 1.0
    if (held := data.label_weights == 0).any():
        factor = best_sharpness(head(latents[held]), data.labels[held], FOR_LOGITS)
        head = head.mapped(lambda tensor: tensor * factor)
    elif data.forecast:  # unlabelled rows show best what the head itself makes of new rows
        unlabelled = sampled(data.extras[: data.n_unlabelled], 2000, seed)
        logits = head(network.encode(unlabelled)) if len(unlabelled) >= 30 else data.forecast.logits
        sharpness = sharpness_for(logits, data.forecast.accuracy)

    std, mean = torch.std_mean(latents, 0, correction=0)
    std = std.clamp(min=max(float(std.max()) * 1e-3, 1e-6))
    calibration = Calibration(sharpness, data.labels.bincount().float() / len(data.labels))
    network = replace(network, head=head).standardised(mean, std)
    latents, extras = (latents - mean) / std, (extras - mean) / std
    centres = class_means(latents.double(), data.labels, data.n_classes).float()
    return Encoded(network, latents, data.labels, centres, extras, calibration, data.basis)
