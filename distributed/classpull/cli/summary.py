"""The closing lines of `fit` and `tune`."""

from typing import Any

from classpull.cli.options import shown


def print_summary(summary: dict[str, Any], out: str) -> None:
    from classpull.io.columns import abridged

    seconds = dict(summary["seconds"])
    lines = {
        "Rows": f"{summary['labelled_rows']:,} in {len(summary['classes']):,} classes, "
        f"and {summary['unlabelled_rows']:,} unlabelled",
        "Used": abridged(summary["columns_used"] or []) or f"{summary['n_features']:,} columns",
        "Carried": ", ".join(f"{name!r} ({reason})" for name, reason in summary["columns_carried"].items()),
        "Dropped": abridged(summary["columns_dropped"]),
        "Note": " ".join(summary["notes"]),
        "Search": "trials" in summary
        and f"{summary['trials']} trials; the winner: {summary['best'] or 'the defaults'}",
        "Model": f"{summary['scaling']} scaling, hidden layers {summary['layers']}",
        "Pairs": summary["n_pairs"] and f"{summary['n_pairs']:,}, of which {summary['pairs_streamed']:,} were streamed",
        "Ran on": f"the {summary['engine']} engine: " + ", ".join(f"{k} on {v}" for k, v in summary["devices"].items()),
        "Seconds": f"{seconds.pop('total'):.1f}: " + ", ".join(f"{k} {v:.1f}" for k, v in seconds.items()),
        "Saved": f"{shown(out)}/model.safetensors",
    }
    for name, line in lines.items():
        if line:
            print(f"{name:8} {line}")
