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
    if config:  # the newer autoscaler lists every type. A head's is there whether or not it can grow.
        types = {group.name for group in config.node_group_configs} - {"ray.head.default"}
    else:  # the older lists only those of living nodes, which may be just the head's
        status = json.loads(_internal_kv_get("__autoscaling_status") or "{}")
        types = status.get("autoscaler_report", {}).get("active_nodes", {})
    return any(not re.fullmatch("node_[0-9a-f]{56}", name) for name in types)


class Patience:
    def __init__(self, seconds: float | None, private: bool, progress: Progress) -> None:
        self.seconds, self.private, self.progress = seconds, private, progress
        self.limit = PATIENT_SECONDS if seconds is None else seconds
        self.missing_since: float | None = None

    def require(self, bundles: list[Bundle]) -> None:
        """Return once the bundles could be placed. The pending request is what makes an autoscaler act."""
        group, start, label = ray.util.placement_group(bundles), time.monotonic(), None
        try:
            while not group.wait(1):
                waited = time.monotonic() - start
                if waited > self.limit or (self._hopeless(waited) and not fits(bundles)):
                    raise _shortage(bundles, waited)
                self.progress(label := f"waiting for {_describe(bundles)}", min(0.99, waited / self.limit))
        finally:
            ray.util.remove_placement_group(group)
        if label:
            self.progress(label, 1)

    def _hopeless(self, waited: float) -> bool:
        """Whether no more nodes will come. An autoscaler that has just started takes a moment to show itself."""
        return self.private or (self.seconds is None and waited > FIXED_CLUSTER_SECONDS and not can_grow())

    def watch(self, bundles: list[Bundle]) -> None:
        """Call while work is pending. Raises if lost nodes have left no room for it for too long."""
        if fits(bundles):
            self.missing_since = None
            return
        self.missing_since = self.missing_since or time.monotonic()
        waited = time.monotonic() - self.missing_since
        if waited > self.limit:
            raise _shortage(bundles, waited)
        self.progress(f"waiting for {_describe(bundles)}", min(0.99, waited / self.limit))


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
