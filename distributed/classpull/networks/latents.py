"""The training rows' latents."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from classpull.networks.autoencoder import Autoencoder
from classpull.networks.head import calibrated_head
from classpull.numerics.algebra import by_batch, class_means, with_ones
from classpull.numerics.parts import Part
from classpull.numerics.sampling import sampled
from classpull.teachers.calibration import Calibration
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
    weights: Tensor | None = None  # (n,): the user's

    @property
    def summands(self) -> Tensor:
        """What the fold averages: the latents, or else each times its weight, and then the weight."""
        return self.latents if self.weights is None else with_ones(self.latents) * self.weights[:, None]

    def targets(self, means: Tensor) -> Tensor:
        """From each row's mean of its partners' summands to their weighted mean latent."""
        if self.weights is None:
            return means
        # A row whose partners weigh next to nothing beside it is its own target.
        sums = means + 1e-4 * self.summands
        return sums[:, :-1] / sums[:, -1:]

    def extended(self, latents: Tensor, labels: Tensor, centres: Tensor) -> Encoded:
        """With more labelled rows, and the centres of all."""
        latents, labels = torch.cat([self.latents, latents]), torch.cat([self.labels, labels])
        return replace(self, latents=latents, labels=labels, centres=centres)


def encode_rows(data: TrainingSet, network: Autoencoder, seed: int) -> Encoded:
    """Standardise the latents, give the network a head if it has none, and calibrate that."""
    if not all(tensor.isfinite().all() for tensor in network.tensors().values()):
        raise FloatingPointError("The autoencoder's training diverged. Lower learning_rate.")
    latents = by_batch(network.encode, data.labelled)
    extras = by_batch(network.encode, sampled(data.extras, EXTRA_ROWS, seed))
    head, calibration = calibrated_head(data, network, latents, seed)
    std, mean = torch.std_mean(latents, 0, correction=0)
    std = std.clamp(min=max(float(std.max()) * 1e-3, 1e-6))
    network = replace(network, head=head).standardised(mean, std)
    latents, extras = (latents - mean) / std, (extras - mean) / std
    centres = class_means(latents.double(), data.labels, data.n_classes, data.row_weights).float()
    return Encoded(network, latents, data.labels, centres, extras, calibration, data.basis, data.row_weights)
