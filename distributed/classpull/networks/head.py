"""The classifier on the code, made as sure as held-out rows show that it should be."""

from torch import Tensor
from torch.nn import functional as F

from classpull.networks.autoencoder import Autoencoder, Dense
from classpull.networks.probe import fit_probe
from classpull.numerics.sampling import sampled
from classpull.teachers.calibration import FOR_LOGITS, Calibration, best_sharpness, sharpness_for, true_class_scores
from classpull.teachers.training_set import TrainingSet

PROBED_ROWS = 5000


def calibrated_head(data: TrainingSet, network: Autoencoder, latents: Tensor, seed: int) -> tuple[Dense, Calibration]:
    """A network that was trained without labels gets a head here."""
    head, shares = network.head or fit_probe(latents, data.labels), data.labels.bincount().float() / len(data.labels)
    if (held := data.label_weights == 0).any():
        factor = best_sharpness(head(latents[held]), data.labels[held], FOR_LOGITS)
        head = head.mapped(lambda tensor: tensor * factor)
        return head, Calibration(1.0, shares, true_class_scores(head(latents[held]), data.labels[held]))
    if forecast := data.forecast:
        # Unlabelled rows show best what the head itself makes of new rows.
        unlabelled = sampled(data.extras[: data.n_unlabelled], 2000, seed)
        own = sharpness_for(forecast.logits, forecast.accuracy)
        sharpness = sharpness_for(head(network.encode(unlabelled)), forecast.accuracy) if len(unlabelled) >= 30 else own
        return head, Calibration(sharpness, shares, true_class_scores(forecast.logits * own, forecast.labels))
    if network.head:  # the labels shaped the code, and no teacher could hold any out
        return head, Calibration(1.0, shares, shares[:0])
    latents, labels, splits = (sampled(table, PROBED_ROWS, seed) for table in (latents, data.labels, data.splits))
    return head, Calibration(1.0, shares, _probe_scores(latents, labels, splits, data.n_classes))


def _probe_scores(latents: Tensor, labels: Tensor, splits: Tensor, n_classes: int) -> Tensor:
    logits = latents.new_zeros(len(latents), n_classes)
    for held in (splits == split for split in splits.unique()):
        if not held.all():
            found = fit_probe(latents[~held], labels[~held])(latents[held])
            logits[held] = F.pad(found, (0, n_classes - found.shape[1]), value=-1e4)
    return true_class_scores(logits, labels)
