"""A folder of images, with one subfolder a class."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from classpull import limits
from classpull.errors import InputError
from classpull.io.dataset import Dataset
from classpull.io.location import Location

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
LONGEST_SIDE = 128
SPLITS = {"train", "test", "val", "valid", "validation"}


def read_images(folder: Location, shape: tuple[int, ...] | None = None) -> Dataset:
    """All at one size: `shape`, or else the commonest, shrunk to LONGEST_SIDE. Loose files are unlabelled.

    The classes' folders may lie inside `train` and `test`.
    """
    names = [name for name in folder.files() if name.lower().endswith(SUFFIXES) and "__MACOSX" not in name]
    if not names:
        raise InputError(f"{folder} holds no Parquet files, IDX files or images.")
    paths = [name.split("/")[:-1] for name in names]
    test = None
    if all(path and path[0].lower() in SPLITS for path in paths):
        test = np.array([path[0].lower() != "train" for path in paths])
        paths = [path[1:] for path in paths]
    shape = shape or _common_shape(folder, names)
    limits.check_shape(len(names), int(np.prod(shape)))
    rows = np.empty((len(names), np.prod(shape)), np.float32)
    for row, name in zip(rows, names, strict=True):
        with _opened(folder / name) as image:
            row[:] = _pixels(image, shape).ravel()
    labels = np.array([path[0] if path else None for path in paths], object)
    return Dataset(
        rows,
        labels if any(paths) else None,
        test=test if test is not None and test.any() else None,
        image_shape=shape,
        ids={"file": np.array(names)},
    )


@contextmanager
def _opened(where: Location) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(where.read())) as image:
            limits.check(f"pixels in {where}", image.width * image.height, limits.IMAGE_FILE_PIXELS)
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {where}: {error}") from None


def _common_shape(folder: Location, names: list[str]) -> tuple[int, ...]:
    sizes: Counter[tuple[int, int]] = Counter()
    colour = False
    for name in names:
        with _opened(folder / name) as image:
            sideways = image.getexif().get(0x0112, 1) > 4  # the orientation tag
            sizes[image.size if sideways else image.size[::-1]] += 1
            colour |= image.mode == "P" or Image.getmodebase(image.mode) != "L"
    size = sizes.most_common(1)[0][0]
    height, width = (max(1, round(side * min(1, LONGEST_SIDE / max(size)))) for side in size)
    return (height, width, 3) if colour else (height, width)


def _pixels(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Values from 0 to 255, also for 16-bit images. Whatever is transparent is white."""
    image.draft(None, (max(shape[:2]) * 2,) * 2)  # lets JPEG decode at a fraction of its size
    image = ImageOps.exif_transpose(image)
    channels = shape[2] if len(shape) == 3 else 1
    if image.mode[0] in "IF":
        values = np.asarray(image, np.float32) / (1 if image.mode == "F" else 257)
        return np.repeat(np.asarray(Image.fromarray(values).resize((shape[1], shape[0]))), channels)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert({1: "L", 2: "LA", 3: "RGB"}.get(channels, "RGBA")).resize((shape[1], shape[0])))
