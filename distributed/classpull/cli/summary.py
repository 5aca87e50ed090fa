"""What the commands print when they end."""

from collections.abc import Iterable, Mapping
from typing import Any

from classpull.errors import without_keys


def print_account(read: Mapping[str, Any]) -> None:
    from classpull.data.account import in_words

    _print(in_words(read))


def print_summary(summary: dict[str, Any], out: str) -> None:
    seconds = dict(summary["seconds"])
    lines = {
        "Search": "trials" in summary
        and f"{summary['trials']} trials; the winner: {summary['best'] or 'the defaults'}",
        "Model": f"{summary['scaling']} scaling, hidden layers {summary['layers']}",
        "Pairs": summary["n_pairs"] and f"{summary['n_pairs']:,}, of which {summary['pairs_streamed']:,} were streamed",
        "Ran on": f"the {summary['engine']} engine: " + ", ".join(f"{k} on {v}" for k, v in summary["devices"].items()),
        "Seconds": f"{seconds.pop('total'):.1f}: " + ", ".join(f"{k} {v:.1f}" for k, v in seconds.items()),
        "Saved": f"{without_keys(out)}/model.safetensors",
    }
    print_account(summary)
    _print(lines.items())


def _print(lines: Iterable[tuple[str, Any]]) -> None:
    for heading, line in lines:
        if line:
            print(f"{heading:8} {line}")
