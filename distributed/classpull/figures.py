"""The pictures, as PNG bytes. They are drawn without pyplot, so the caller's plots are untouched."""

import io
import re
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

NAMED_CLASSES = 20


def _panels(count: int, width: float = 4.6, height: float = 3.6, columns: int = 4) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((width * columns, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _png(figure: Figure) -> bytes:
    saved = io.BytesIO()
    figure.savefig(saved, format="png", dpi=100)
    return saved.getvalue()


@config_context(transform_output="default")
def embed(rows: np.ndarray) -> np.ndarray:
    """t-SNE's two dimensions."""
    if len(rows) < 5 or not rows.std(0).any():
        return np.zeros((len(rows), 2))
    rows = PCA(min(30, *rows.shape), random_state=0).fit_transform(rows)
    start = "pca" if rows.shape[1] > 1 else "random"
    return TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, init=start, random_state=0).fit_transform(rows)


def _palette(n_classes: int) -> list[str]:
    colours = colormaps["tab10" if n_classes <= 10 else "tab20"]
    return [to_hex(colours(label % colours.N)) for label in range(n_classes)]


def legend(classes: Sequence[str]) -> list[tuple[str, str]]:
    """Each class's colour in `scatters`, with its name, unless colours repeat."""
    return list(zip(_palette(len(classes)), classes, strict=True)) if len(classes) <= NAMED_CLASSES else []


def scatters(points: Mapping[str, np.ndarray], labels: np.ndarray, n_classes: int) -> bytes:
    figure, panels = _panels(len(points), height=4.2)
    for axes, (title, xy) in zip(panels, points.items(), strict=True):
        axes.scatter(xy[:, 0], xy[:, 1], s=12, c=to_rgba_array(_palette(n_classes))[labels], linewidths=0)
        axes.set(title=title, xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#dde3ea")
    return _png(figure)


def heat_map(values: np.ndarray, most: float, inches: float = 1.6) -> bytes:
    figure = Figure((inches, inches))
    axes = figure.add_axes((0.01, 0.01, 0.98, 0.98), xticks=[], yticks=[])
    axes.imshow(values, cmap="Blues", vmin=0, vmax=most)
    return _png(figure)


def profile(values: np.ndarray, names: Sequence[str], most: float) -> bytes:
    """A curve a channel of values (length, channels), against the numbers in the names if those are in order."""
    figure, (axes,) = _panels(1, 4.4, 1.6)
    found = np.array([float(number[0]) if (number := re.search(r"\d+\.?\d*", name)) else np.nan for name in names])
    named = len(found) == len(values) and abs(np.sign(np.diff(found)).sum()) == len(found) - 1
    axes.plot(found if named else np.arange(len(values)), values, linewidth=1)
    axes.set(ylim=(0, 1.05 * most))
    return _png(figure)


def loss_curves(curves: Mapping[str, list[float]]) -> bytes:
    figure, panels = _panels(len(curves), height=3)
    for axes, (title, losses) in zip(panels, curves.items(), strict=True):
        axes.plot(np.linspace(0, 100, len(losses) + 1)[1:], losses)
        axes.set(title=title, xlabel="% of training", ylabel="training loss", yscale="log")
    return _png(figure)


def novelty(scores: np.ndarray, right: np.ndarray) -> bytes:
    figure, (axes,) = _panels(1, 7, 3)
    capped = scores.clip(max=np.quantile(scores, 0.99))
    names = ["classified rightly", "classified wrongly"]
    axes.hist([capped[right], capped[~right]], bins=30, stacked=True, label=names)
    axes.set(xlabel="novelty", ylabel="held-out rows")
    axes.legend(frameon=False)
    return _png(figure)


def images(rows: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> bytes:
    """One strip of images for each entry, with values in [0, 1]."""
    figure, panels = _panels(len(rows), 9, 1.3, columns=1)
    for axes, (title, strip) in zip(panels, rows.items(), strict=True):
        pictures = strip.reshape(len(strip), *shape[:2], -1).clip(0, 1)
        pictures = pictures[..., :3] if pictures.shape[3] >= 3 else pictures[..., 0]
        axes.imshow(np.concatenate(list(pictures), 1), cmap="gray", vmin=0, vmax=1)
        axes.set(ylabel=title, xticks=[], yticks=[])
    return _png(figure)


def lines(
    series: Mapping[str, tuple[Sequence, Sequence]],
    x: str,
    y: str,
    joined: bool = True,
    log: bool = False,
    height: float = 4,
) -> bytes:
    figure, (axes,) = _panels(1, 7, height)
    for name, (xs, ys) in series.items():
        axes.plot(xs, ys, "o-" if joined else "o", label=name)
    ticks = sorted({value for xs, _ in series.values() for value in xs})
    axes.set(xlabel=x, ylabel=y, xscale="log" if log else "linear")
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.minorticks_off()
    if any(series):
        axes.legend(frameon=False)
    return _png(figure)
