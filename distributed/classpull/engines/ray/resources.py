"""Waiting for resources without waiting in silence. Ray leaves a request that no node can meet pending."""

import json
import re
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import ray
from ray.experimental.internal_kv import _internal_kv_get

from classpull.errors import ClusterError
from classpull.progress import Progress

Bundle = dict[str, float]
"""What one worker needs on one node, such as {"CPU": 2, "GPU": 1}."""

PATIENT_SECONDS = 600.0
FIXED_CLUSTER_SECONDS = 5.0


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def fits(bundles: list[Bundle]) -> bool:
    """Whether the living nodes could hold these bundles if they were idle."""
    nodes = [Counter(node["Resources"]) for node in _nodes()]
    for bundle in bundles:
        node = next((node for node in nodes if all(node[k] >= v for k, v in bundle.items())), None)
        if node is None:
            return False
        node.subtract(bundle)
    return True


def can_grow() -> bool:
    """Whether an autoscaler may add nodes. Without one, Ray makes up a node type from each node's ID."""
    config = ray._private.state.state.get_cluster_config()
    status = json.loads(_internal_kv_get("__autoscaling_status") or "{}")  # the older autoscaler's
    names = [group.name for group in config.node_group_configs] if config else []
    names += status.get("autoscaler_report", {}).get("active_nodes", {})
    return any(not re.fullmatch("node_[0-9a-f]{56}|ray.head.default", name) for name in names)


class Patience:
    def __init__(self, seconds: float | None, private: bool, progress: Progress) -> None:
        self.seconds, self.private, self.progress = seconds, private, progress
        self.missing_since: float | None = None

    def require(self, bundles: list[Bundle]) -> None:
        """Return once the bundles could be placed. The pending request is what makes an autoscaler act."""
        busy_limit = PATIENT_SECONDS if self.seconds is None else self.seconds
        limit = busy_limit
        if self.private:
            limit = 0
        elif self.seconds is None and not can_grow():
            limit = FIXED_CLUSTER_SECONDS
        group, start, label = ray.util.placement_group(bundles), time.monotonic(), None
        try:
            while not group.wait(1):
                waited = time.monotonic() - start
                if waited > (busy_limit if fits(bundles) else limit):
                    raise _shortage(bundles, waited)
                self.progress(label := f"waiting for {_describe(bundles)}", min(0.99, waited / busy_limit))
        finally:
            ray.util.remove_placement_group(group)
        if label:
            self.progress(label, 1)

    def watch(self, bundles: list[Bundle]) -> None:
        """Call while work is pending. Raises if lost nodes have left no room for it for too long."""
        if fits(bundles):
            self.missing_since = None
            return
        self.missing_since = self.missing_since or time.monotonic()
        waited = time.monotonic() - self.missing_since
        limit = PATIENT_SECONDS if self.seconds is None else self.seconds
        if waited > limit:
            raise _shortage(bundles, waited)
        self.progress(f"waiting for {_describe(bundles)}", min(0.99, waited / limit))


@dataclass(frozen=True)
class Room:
    """What each of many small tasks takes: a regressor slice, a fold task or a trial."""

    needs: Bundle
    patience: Patience

    @property
    def options(self) -> dict[str, Any]:
        return {f"num_{name.lower()}s": amount for name, amount in self.needs.items()}

    @property
    def needs_new_process(self) -> bool:
        """CUDA stays with the first GPU that a process was given. That does no harm on nodes with one each."""
        return "GPU" in self.needs and {node["Resources"].get("GPU", 0) for node in _nodes()} - {0} != {1}

    @property
    def slots(self) -> int:
        """How many the cluster can run at once."""
        total = ray.cluster_resources()
        return max(1, int(min(total.get(name, 0) / amount for name, amount in self.needs.items())))

    def watch(self) -> None:
        self.patience.watch([self.needs])


def _amounts(resources: Bundle) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in resources.items())


def _describe(bundles: list[Bundle]) -> str:
    return f"{len(bundles)} x ({_amounts(bundles[0])})"


def _shortage(bundles: list[Bundle], waited: float) -> ClusterError:
    total, free = ray.cluster_resources(), ray.available_resources()
    total, free = ({name: found.get(name, 0) for name in bundles[0]} for found in (total, free))
    return ClusterError(
        f"Asked for {_describe(bundles)}, but after {waited:.0f} s the cluster has {_amounts(total)}, "
        f"with {_amounts(free)} available. Ask for less, add nodes, or raise wait_seconds."
    )
