"""A fit's settings, with every choice that follows from the data's shape already made."""

from dataclasses import dataclass

from classpull.core.descent import Schedule


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`config.py` documents the fields that users can set."""

    paper: bool
    """Keep to the paper's method: no teacher, no span, no refitted output layer."""
    scaling: str
    image_shape: tuple[int, int, int] | None = None
    encoder_sizes: tuple[int, ...] = ()
    latent_size: int
    decoder_sizes: tuple[int, ...] = ()
    search_width: int | None = None
    """If set, the depth is still to be chosen, with hidden layers this wide."""
    schedule: Schedule
    noise: float | None
    """None: choose it from the distances between rows."""
    label_weight: float
    metric_weight: float = 0.0
    metric_rank: int
    regressor_schedule: Schedule | None = None
    """None: the code is the output, as in the m-AE."""
    regressors_per_task: int | None = 16
    """None: as many as suit the engine."""
    partners: int | None = None
    pairing: str = "auto"
    device: str
    precision: str
    seed: int
