"""The stage before all others for photographs: each row's embedding, made once, in batches, where the engine likes."""

from dataclasses import dataclass, replace

import numpy as np

from classpull.data.rows import Rows
from classpull.engines.base import Engine, Ref
from classpull.features.backbone import Embedder, pixel_range, remember
from classpull.io import hub
from classpull.numerics.devices import CPU, pick_device
from classpull.recipes import Photos

TASK_IMAGES = 32


def embedded(engine: Engine, rows: Ref[Rows], photos: Photos, device: str) -> Ref[Rows]:
    """The rows, with their `embedder` and `embeddings`. Only this process needs to reach the hub."""
    if (found := engine.get(engine.run(_survey, rows))) is None:
        return rows
    count, (black, white), vectors = *found, []
    embedder = engine.put(Embedder(hub.load_backbone(photos.backbone), photos.shape, black, white))
    for part in engine.map_batches(_embed, -(-count // TASK_IMAGES), rows, embedder, engine.put(device)):
        vectors.append(part)
        engine.progress("backbone", min(1, len(vectors) * TASK_IMAGES / count))
    return engine.run(_attach, rows, embedder, np.concatenate(vectors))


def _survey(rows: Rows) -> tuple[int, tuple[float, float]] | None:
    if rows.embedder:
        return None
    cells = rows.sample(64, 0).array()
    return len(rows), pixel_range(float(np.nanmin(cells)), float(np.nanmax(cells)))


def _embed(number: int, rows: Rows, embedder: Embedder, device: str) -> np.ndarray:
    return (
        rows[number * TASK_IMAGES : (number + 1) * TASK_IMAGES].map(embedder, pick_device(device)).float().cpu().numpy()
    )


def _attach(rows: Rows, embedder: Embedder, vectors: np.ndarray) -> Rows:
    return replace(rows, embedder=embedder, embeddings=vectors)


@dataclass(frozen=True)
class Embedded:
    """What another process needs in order to fit to these photographs with no backbone pass and no download."""

    name: str
    embedder: Embedder
    keys: list[bytes]
    vectors: np.ndarray

    @classmethod
    def of(cls, rows: Rows, photos: Photos) -> Embedded:
        assert rows.embeddings is not None
        keys = [key for batch in rows.batches() for key in rows.embedder.keys(batch.tensor(CPU))]
        return cls(photos.backbone, rows.embedder, keys, rows.embeddings)

    def install(self) -> None:
        hub.loaded.setdefault(self.name, self.embedder.backbone)
        remember(self.keys, self.vectors)
