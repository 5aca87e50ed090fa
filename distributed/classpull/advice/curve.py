"""Whether more labels would help, going by what fewer would have cost."""

import numpy as np

from classpull.advice.panel import TAUGHT_ROWS, Panel
from classpull.data.rows import Rows
from classpull.numerics.sampling import even_sample, sample

TESTED_ROWS = 2000


def with_fewer_labels(train: Rows, test: Rows, panel: Panel) -> list[tuple[int, float]]:
    """The number of labels and the teachers' accuracy, with an eighth, a quarter and half of the labelled rows."""
    n_classes, test = max(train.n_classes, test.n_classes), test.sample(TESTED_ROWS, 0)
    most, points = min(len(train) // 2, TAUGHT_ROWS), []
    for size in (most // 4, most // 2, most):
        if size >= 2 * n_classes:
            some = train[
                np.union1d(sample(len(train), size - n_classes, panel.seed), even_sample(train.labels, n_classes, 0))
            ]
            guessed = panel.ask(some, n_classes)(test).argmax(1).cpu().numpy()
            points.append((size, float((guessed == test.labels).mean())))
    return points
