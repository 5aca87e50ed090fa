"""Which labels to doubt: those that the other rows argue against."""

import numpy as np
from torch import Tensor

from classpull.advice.panel import Panel
from classpull.data.rows import Rows
from classpull.errors import InputError
from classpull.numerics.devices import on

DOUBTED = 0.15
"""At most this share of the rows is left out of the second opinion."""


def second_opinion(rows: Rows, panel: Panel) -> Tensor:
    """Held-out probabilities (n, classes) of labelled rows. Wrong labels blur them, so the worst are then left out."""
    if len(np.unique(rows.groups)) < 2:
        raise InputError("All labelled rows are in one group, or are copies of one row, so none can be held out.")
    first = panel.held_out(rows, np.ones(len(rows), bool))
    lead = (first.amax(1) - first.gather(1, on(rows.labels, first)[:, None])[:, 0]).cpu().numpy()
    trusted = lead <= np.quantile(lead, 1 - DOUBTED)
    if trusted.all() or len(np.unique(rows.groups[trusted])) < 2:
        return first
    return (first + 1e-9).log().lerp((panel.held_out(rows, trusted) + 1e-9).log(), 1 / 3).softmax(1)
