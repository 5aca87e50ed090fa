"""A folder of images, with one subfolder a class, or one image."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from classpull import limits
from classpull.data.names import abridged
from classpull.errors import InputError
from classpull.io.dataset import Dataset
from classpull.io.location import Location

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
)
LONGEST_SIDE = {"grey": 128, "colour": 160}
SPLIT = re.compile(
    r"(?i)(?:.*[\s_.-])?(?:(train(?:ing)?)|test(?:ing)?|val(?:id(?:ation|ate)?)?|dev|eval(?:uation)?|h[eo]ld.?out)"
    r"(?:[\s_.-]?(?:set|data|images?|imgs?|split|\d+))?"
)
UNLABELLED = re.compile(r"(?i)un.?labell?ed|no.?labels?")
CLUTTER = re.compile(r"(?i)__MACOSX/|(^|/)(thumbs\.db|desktop\.ini)$")


def read_images(where: Location, shape: tuple[int, ...] | None = None) -> Dataset:
    """All at one size: `shape`, or else the commonest, shrunk to LONGEST_SIDE. Loose files are unlabelled."""
    if where.is_folder():
        files = {name: where / name for name in where.files() if not CLUTTER.search(name)}
    else:
        files = {where.path.rpartition("/")[2]: where}
    if not (names := [name for name in files if name.lower().endswith(SUFFIXES)]):
        raise InputError(f"{where} holds no Parquet files, IDX files or images.")
    others = sorted(set(files) - set(names))
    labels, test = _classes([name.split("/")[:-1] for name in names], where)
    shape = shape or _common_shape([files[name] for name in names])
    limits.check_shape(len(names), int(np.prod(shape)))
    rows = np.empty((len(names), np.prod(shape)), np.float32)
    for row, name in zip(rows, names, strict=True):
        with _opened(files[name]) as image:
            row[:] = _pixels(image, shape).ravel()
    return Dataset(
        rows,
        np.array(labels, object) if any(labels) else None,
        test=test if test.any() else None,
        image_shape=shape,
        ids={"file": np.array(names)},
        notes=[f"{len(others):,} files are not images that can be read: {abridged(others, 3)}."] if others else [],
    )


def _classes(paths: list[list[str]], where: Location) -> tuple[list[str | None], np.ndarray]:
    """Each image's class, given its folders, and whether it is a test image.

    The classes' folders may lie inside `train` and `test`, and any level inside a folder that wraps it all.
    """
    paths = _unwrapped(paths, keep_splits=True)
    splits = {path[0]: match for path in paths if path and (match := SPLIT.fullmatch(path[0]))}
    rest = {path[0] for path in paths if path and path[0] not in splits and not UNLABELLED.fullmatch(path[0])}
    nested = any(len(path) > 1 and path[0] in splits for path in paths)
    test = np.zeros(len(paths), bool)
    if splits and nested and rest and any(match[1] for match in splits.values()):
        raise InputError(
            f"{where} has {abridged(sorted(rest), 3)} beside {abridged(splits)}, which could be classes or splits. "
            "Move them, or give the folder that holds the classes."
        )
    if splits and not rest and (nested or all(len(name) <= 10 for name in splits)):
        test = np.array([bool(path) and path[0] in splits and not splits[path[0]][1] for path in paths])
        inside = {split: iter(_unwrapped([path[1:] for path in paths if path[:1] == [split]])) for split in splits}
        paths = [next(inside[path[0]]) if path and path[0] in splits else [] for path in paths]
    return [path[0] if path and not UNLABELLED.fullmatch(path[0]) else None for path in paths], test


def _unwrapped(paths: list[list[str]], keep_splits: bool = False) -> list[list[str]]:
    """Without a sole top folder that has folders inside, as unpacking an archive often leaves."""
    top = {path[0] for path in paths if path}
    if len(top) == 1 and any(len(path) > 1 for path in paths):
        return (
            paths
            if keep_splits and SPLIT.fullmatch(min(top))
            else _unwrapped([path[1:] for path in paths], keep_splits)
        )
    return paths


@contextmanager
def _opened(where: Location) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(where.read())) as image:
            limits.check(f"pixels in {where}", image.width * image.height, limits.IMAGE_FILE_PIXELS)
            if image.format != "MPO" and (count := _count_pages(image)) > 1:  # a camera's second picture is a preview
                raise InputError(f"{where} holds {count} pages or frames. Save each image as a file of its own.")
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {where}: {error}") from None


def _count_pages(image: Image.Image) -> int:
    """Smaller pages are thumbnails of the first."""
    if getattr(image, "n_frames", 1) == 1:
        return 1
    sizes = [page.size for page in ImageSequence.Iterator(image)]
    image.seek(0)
    return sum(width * height >= image.width * image.height for width, height in sizes)


def _common_shape(files: list[Location]) -> tuple[int, ...]:
    sizes: Counter[tuple[int, int]] = Counter()
    colour = False
    for file in files:
        with _opened(file) as image:
            # The orientation tag. Pillow has already applied a TIFF's to its size.
            sideways = image.format != "TIFF" and image.getexif().get(0x0112, 1) > 4
            sizes[image.size if sideways else image.size[::-1]] += 1
            colour |= image.mode == "P" or Image.getmodebase(image.mode) != "L"
    size = sizes.most_common(1)[0][0]
    height, width = (
        max(1, round(side * min(1, LONGEST_SIDE["colour" if colour else "grey"] / max(size)))) for side in size
    )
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
