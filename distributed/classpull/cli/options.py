"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

Text = str | None
Columns = list[str] | None


def _column(purpose: str) -> Any:
    return Option(metavar="COLUMN", help=purpose)


Version = Annotated[bool, Option("--version", help="Print the version.")]
Data = Annotated[
    str,
    Argument(
        help="A CSV, TSV, xlsx, Parquet, NPZ or h5ad file, an image, an IDX or image folder, or a dataset's name."
    ),
]
Model = Annotated[str, Argument(help="A model file, or the folder that holds it.")]
OutFolder = Annotated[str, Option(metavar="DIR", help="A folder or URI for the results.")]
OutFile = Annotated[
    str, Option(metavar="FILE", help="A .csv, .tsv, .xlsx, .parquet, .npz or .h5ad file. With --ray, a folder too.")
]
Label = Annotated[Text, _column("The column of classes. An empty cell is an unlabelled row.")]
Group = Annotated[Text, _column("Rows that share this column's value are held out together.")]
Keep = Annotated[Columns, _column("Not a feature, but carried to the output. Repeatable.")]
Drop = Annotated[Columns, _column("Not a feature, and left out of the output. Repeatable.")]
Use = Annotated[Columns, _column("A feature, though it looks like an ID. Repeatable.")]
Categorical = Annotated[Columns, _column("A category, though it is numbers or has many levels. Repeatable.")]
Transpose = Annotated[bool, Option("--transpose", help="The samples are the columns.")]
Transposed = Annotated[
    bool | None, Option("--transpose/--no-transpose", help="The samples are the columns. Default: as in the fit.")
]
Decimal = Annotated[Text, Option(metavar=".|,", help="The decimal mark, where the cells leave it in doubt.")]
Value = Annotated[
    Columns,
    Option(metavar="WORD=NUMBER", help="What a word stands for, as in '<LOD=0'. 'n.d.=' is missing. Repeatable."),
]
Labels = Annotated[
    Columns,
    Option(metavar="FILE", help="A table of labels by ID, or a filled-in file from suggest or audit. Repeatable."),
]
OutTable = Annotated[str, Option(metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file.")]
Unlabeled = Annotated[Text, Option(metavar="DATA", help="More rows, without labels.")]
UnlabeledValue = Annotated[
    Text, Option(metavar="LABEL", help="A label that marks unlabelled rows, such as -1, or 'none'.")
]
Method = Annotated[Text, Option(metavar="centroid|mahalanobis", help="Default: centroid.")]
Config = Annotated[Text, Option(metavar="FILE", help="YAML whose keys are the estimator's parameters.")]
Ray = Annotated[Text, Option(metavar="local|auto|ADDRESS", help="A private Ray, or a cluster. A Ray job uses its own.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="Default: 0.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that --out already holds.")]


def _learning_options(
    data: Data,
    out: OutFolder,
    label: Label = None,
    method: Method = None,
    config: Config = None,
    ray: Ray = None,
    seed: Seed = None,
    group: Group = None,
    keep: Keep = None,
    drop: Drop = None,
    use: Use = None,
    categorical: Categorical = None,
    transpose: Transpose = False,
    labels: Labels = None,
    unlabeled: Unlabeled = None,
    unlabeled_value: UnlabeledValue = None,
    decimal: Decimal = None,
    value: Value = None,
    overwrite: Overwrite = False,
) -> None: ...


def _applying_options(
    model: Model,
    data: Data,
    out: OutFile,
    ray: Ray = None,
    keep: Keep = None,
    drop: Drop = None,
    transpose: Transposed = None,
    decimal: Decimal = None,
    value: Value = None,
    overwrite: Overwrite = False,
) -> None: ...


def learning_command(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that describe labelled data and an estimator.

    The command takes (estimator, the settings that the user gave, the data request, out, overwrite), then its own.
    """

    def run(**values: Any) -> None:
        from classpull.workflows.settings import build_estimator, take_request

        about = [values.pop(name) for name in ("config", "method", "ray", "seed", "unlabeled_value")]
        estimator, given = build_estimator(*about)
        command(estimator, given, take_request(values, estimator), **values)

    return _with_options(run, command, _learning_options)


def applying_command(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that describe a model and new data.

    The command takes (model, the data request, out, ray, overwrite), then its own.
    """

    def run(**values: Any) -> None:
        from classpull.workflows.settings import take_request

        command(request=take_request(values), **values)

    return _with_options(run, command, _applying_options)


def _with_options(run: Any, command: Callable[..., None], shared: Callable[..., None]) -> Callable[..., None]:
    """A command's keyword-only parameters are its own options. One with a shared option's name replaces that."""
    own = {name: p for name, p in inspect.signature(command).parameters.items() if p.kind is p.KEYWORD_ONLY}
    common = {name: p.replace(kind=p.KEYWORD_ONLY) for name, p in inspect.signature(shared).parameters.items()}
    parameters = list((common | own).values())
    run.__name__, run.__doc__, run.__signature__ = command.__name__, command.__doc__, inspect.Signature(parameters)
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
