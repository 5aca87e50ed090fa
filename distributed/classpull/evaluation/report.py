"""One self-contained HTML page, with `metrics.json` beside it."""

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from classpull.io.location import Location

REPORT_FILES = ("report.html", "metrics.json")


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    picture: bytes | None = None
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    facts: Sequence[tuple[str, str]] = ()
    steps: Sequence[str] = ()
    legend: Sequence[tuple[str, str]] = ()
    """Colours and names. Users' words stay out of pictures, since the browser has fonts for every script."""
    gallery: Sequence[tuple[str, bytes]] = ()
    folded: bool = False


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    return "" if value is None else str(value)


def left_to_right(line: str) -> str:
    """With a mark after each name in a right-to-left script, which would otherwise draw the next number to its left."""
    return re.sub(r"(?<=[\u0590-\u08ff])(?=[',])", "\u200e", line)


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def write_page(folder: Location, title: str, headline: str, lead: str, sections: list[Section], metrics: dict) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("classpull.evaluation", "."), autoescape=True)
    environment.filters |= {"cell": cell, "left_to_right": left_to_right}
    environment.filters |= {"base64": lambda png: base64.b64encode(png).decode()}
    page = environment.get_template("report.html").render(title=title, headline=headline, lead=lead, sections=sections)
    (folder / "metrics.json").write(json.dumps(metrics, indent=1))
    (folder / "report.html").write(page)
