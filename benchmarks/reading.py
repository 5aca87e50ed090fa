"""Seconds to read a tall and a wide CSV for a fit, beside pandas. The best of three."""

import tempfile

import numpy as np
import pandas as pd

from classpull.io.dataset import Request
from classpull.io.reading import read_dataset
from common import main, timed

SHAPES = {"tall": (500_000, 50), "wide": (200, 20_000)}


def reading(options):
    rng = np.random.default_rng(options.seed)
    for name, shape in SHAPES.items():
        reals, counts = rng.normal(size=shape).round(5), rng.poisson(rng.gamma(1, 20, shape[1]), shape)
        kinds = {
            "decimals": (reals, {}),
            "decimal commas": (reals, {"sep": ";", "decimal": ","}),
            "counts": (counts, {}),
        }
        for kind, (cells, dialect) in kinds.items():
            with tempfile.NamedTemporaryFile(suffix=".csv") as file:
                table = pd.DataFrame(cells).add_prefix("x").assign(label=rng.choice(list("abc"), shape[0]))
                table.to_csv(file.name, index=False, **dialect)
                ours = min(timed(read_dataset, Request(file.name, "label"))[1] for _ in range(3))
                theirs = min(timed(pd.read_csv, file.name, **dialect)[1] for _ in range(3))
            print(f"{name}, {kind}: {ours:.2f} s; pandas {theirs:.2f} s", flush=True)


if __name__ == "__main__":
    main(__doc__, {"reading": reading})
