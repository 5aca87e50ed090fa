"""AnnData's .h5ad files: cells by genes, often sparse, with the labels in `obs`."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from classpull.data.frames import as_vector, float_type
from classpull.data.layout import Layout
from classpull.data.names import Finder, check_distinct
from classpull.errors import InputError, needs_extra
from classpull.io.dataset import Dataset, Request
from classpull.io.location import Location


def read_h5ad(where: Location, request: Request) -> Dataset:
    with needs_extra("cells"):
        import anndata
    try:
        with warnings.catch_warnings(action="ignore"), where.open() as stream:  # of older layouts
            cells: Any = anndata.read_h5ad(where.path if where.is_local else stream)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{where} is damaged, or is not an h5ad file: {error}") from None
    if cells.X is None or 0 in cells.shape:
        raise InputError(f"{where} has no matrix X.")
    genes, obs = [str(name).strip() for name in cells.var_names], cells.obs.rename(columns=str)
    check_distinct(genes, where)
    find = Finder(list(obs.columns), f"The obs of {where}")
    is_new = (request.labels or request.label_may_be_new) and find.get(request.label or "") is None
    y, groups = (
        None if name is None else as_vector(obs[find(name, f"for --{option}")])
        for option, name in (("label", None if is_new else request.label), ("group", request.group))
    )
    X = (sparse.csr_array(cells.X) if sparse.issparse(cells.X) else cells.X).astype(
        float_type(cells.X.dtype), copy=False
    )
    layout = Layout(genes, carried=dict.fromkeys(obs.columns, "in obs"))
    return Dataset(X, y, groups, layout=layout, ids={"cell": cells.obs_names.to_numpy(str)}, annotated=cells)


def write_h5ad(
    cells: Any, mapped: np.ndarray | None, added: dict[str, np.ndarray], same_genes: bool, where: Location
) -> None:
    """Mapped rows replace X, latents go to obsm["X_classpull"], and `added` to obs. All else stays."""
    cells = cells.copy()
    if mapped is not None and same_genes:
        cells.X = mapped
    elif mapped is not None:
        cells.obsm["X_classpull"] = mapped
    for name, values in added.items():
        while name in cells.obs:
            name += "_"
        cells.obs[name] = values
    with tempfile.TemporaryDirectory() as scratch, where.writing() as stream:
        cells.write_h5ad(draft := Path(scratch, "cells.h5ad"))
        with draft.open("rb") as written:
            stream.upload(written)
