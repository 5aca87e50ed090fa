from typing import Annotated

from typer import Argument, Option

from classpull.cli.options import OutFolder, Ray, Seed, Text, shown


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
) -> None:
    """Run a paper's experiments."""
    from classpull.workflows.evaluating import reproduce_to_folder

    print(reproduce_to_folder(name, out, data, ray, seed or 0, splits, rivals))
    print(f"Report: {shown(out)}/report.html")
