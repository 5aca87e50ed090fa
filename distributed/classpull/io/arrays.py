"""The formats that hold their own labels: NPZ, IDX, and the named datasets."""

import math
import re
import zlib
from zipfile import BadZipFile

import numpy as np

from classpull import limits
from classpull.data.frames import float_type
from classpull.data.layout import Layout
from classpull.data.names import abridged
from classpull.errors import InputError
from classpull.io.dataset import Dataset
from classpull.io.location import Location

BUNDLED = {"digits": "load_digits", "wdbc": "load_breast_cancer", "wine": "load_wine", "iris": "load_iris"}
OPENML = {  # name and version there, image side, and how many leading rows are the official training set
    "mnist": ("mnist_784", 1, 28, 60_000),
    "fashion-mnist": ("Fashion-MNIST", 1, 28, 60_000),
    "usps": ("USPS", 2, 16, 7_291),
}
NAMES = (*BUNDLED, *OPENML, "mstar")
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

Part = tuple[np.ndarray, np.ndarray | None]


def read_npz(where: Location) -> Dataset:
    try:
        with where.open() as stream, np.load(stream) as archive:
            size = sum(entry.file_size for entry in archive.zip.infolist())
            limits.check("bytes in the archive", size, 8 * limits.FIT_CELLS)
            names = archive.files
            keys = _npz_keys(where, names)
            arrays = {key: archive[name] for key, name in keys.items()}
    except InputError:
        raise
    except (BadZipFile, zlib.error, ValueError, EOFError, TypeError, OSError) as error:
        raise InputError(f"{where} is not an NPZ file of plain arrays: {error}") from None
    train, test = ((arrays["x", p], arrays.get(("y", p))) if ("x", p) in arrays else None for p in ("train", "test"))
    if not train and not test:
        raise InputError(f"{where} should hold X and y, or X_train and y_train, but it holds {abridged(names)}.")
    data = _joined(where, train, test)
    if others := [name for name in names if name not in keys.values()]:
        data.notes.append(f"The arrays {abridged(others)} were not read.")
    return data


def _npz_keys(where: Location, names: list[str]) -> dict[tuple[str, str], str]:
    """("x" or "y", "train" or "test") -> the array's name, which may be in any case and either order."""
    found: dict[tuple[str, str], list[str]] = {}
    for name in names:
        if match := re.fullmatch(r"([xy])[_ -]?(train|test)?|(train|test)[_ -]?([xy])", name.lower()):
            found.setdefault((match[1] or match[4], match[2] or match[3] or ""), []).append(name)
    if twice := [alike for alike in found.values() if len(alike) > 1]:
        raise InputError(f"{where} holds both {twice[0][0]!r} and {twice[0][1]!r}. Keep one of them.")
    own = "train" if ("x", "train") in found else ""
    return {(kind, part or "train"): name for (kind, part), (name,) in found.items() if part in (own, "test")}


def is_idx(where: Location) -> bool:
    return where.is_folder() and any("idx3" in name for name in where.files())


def read_idx(folder: Location) -> Dataset:
    """Files named as MNIST's are, gzipped or not."""
    names = folder.files()

    def part(*words: str) -> Part | None:
        own = [name for name in names if any(word in name for word in words)]
        images, labels = (next((name for name in own if kind in name), None) for kind in ("idx3", "idx1"))
        return None if images is None else (_idx(folder / images), _idx(folder / labels) if labels else None)

    train, test = part("train"), part("t10k", "test")
    return _joined(folder, train if train or test else part(""), test)


def _idx(where: Location) -> np.ndarray:
    try:
        with where.stream() as stream:
            _, _, kind, rank = stream.read(4)
            shape = np.frombuffer(stream.read(4 * rank), ">u4").tolist()
            limits.check("cells", math.prod(shape), limits.FIT_CELLS)
            dtype = np.dtype(IDX_TYPES[kind])
            return np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
    except (KeyError, ValueError, OSError) as error:
        raise InputError(f"{where} is truncated, or is not an IDX file: {error}") from None


def _joined(where: object, train: Part | None, test: Part | None) -> Dataset:
    parts = [part for part in (train, test) if part]
    shape = parts[0][0].shape[1:]
    for X, y in parts:
        if X.ndim < 2 or X.dtype.kind not in "biuf" or X.shape[1:] != shape or not X.size:
            raise InputError(f"{where} should hold rows of numbers, all of one shape, but has {X.dtype} {X.shape}.")
        if y is not None and y.shape not in ((len(X),), (len(X), 1)):
            raise InputError(f"{where} has {len(X):,} rows, but labels of shape {y.shape}.")
    rows: np.ndarray = np.concatenate([X.reshape(len(X), -1) for X, _ in parts], dtype=float_type(parts[0][0].dtype))
    labels = np.concatenate([np.full(len(X), None) if y is None else y.ravel() for X, y in parts])
    return Dataset(
        rows,
        None if all(y is None for _, y in parts) else labels,
        test=np.arange(len(rows)) >= len(rows) - len(test[0]) if test else None,
        image_shape=shape if len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4) else None,
    )


def read_named(name: str) -> Dataset:
    from sklearn import datasets

    if name in BUNDLED:
        found = getattr(datasets, BUNDLED[name])()
        layout = Layout([str(column) for column in found.feature_names])
        return Dataset(
            found.data,
            found.target_names[found.target],
            layout=layout,
            image_shape=(8, 8) if name == "digits" else None,
        )
    if name not in OPENML:
        raise InputError("MSTAR has no public loader. Give the path of your copy, with --data for reproduce.")
    title, version, side, n_train = OPENML[name]
    try:
        X, y = datasets.fetch_openml(title, version=version, return_X_y=True, as_frame=False)
    except OSError as error:
        raise InputError(f"Cannot download {name} from OpenML ({error}). Give the path of a copy.") from None
    X = X.reshape(-1, side, side).astype(np.float32)
    return _joined(name, (X[:n_train], y[:n_train]), (X[n_train:], y[n_train:]))
