from typing import Annotated

from typer import Argument, Option

from classpull.cli.options import OutFolder, Overwrite, Ray, Seed, Text
from classpull.cli.summary import print_account
from classpull.errors import without_keys


def reproduce(
    name: Annotated[str, Argument(help="mnist, fashion-mnist, usps, mstar, wdbc or m-ae.")],
    out: OutFolder,
    data: Annotated[
        Text, Option(metavar="PATH", help="Your copy of the dataset. For m-ae, a folder of NPZ tables.")
    ] = None,
    ray: Ray = None,
    seed: Seed = None,
    splits: Annotated[int, Option(min=1, metavar="N", help="For m-ae: splits of each table.")] = 5,
    rivals: Annotated[Text, Option(metavar="FILE", help="For m-ae: the output of benchmarks/rivals.py.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a paper's experiments."""
    from classpull.workflows.evaluating import reproduce_to_folder

    datasets, lead = reproduce_to_folder(name, out, data, ray, seed or 0, splits, rivals, overwrite)
    for title, read in datasets.items():
        print(f"{'Data':8} {title}")
        print_account(read)
    print(lead)
    print(f"Report: {without_keys(out)}/report.html")
