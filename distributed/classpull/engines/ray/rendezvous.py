"""How TorchTrainer's workers meet."""

import ipaddress
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.train.torch import config

PEER_SECONDS = 600


def torch_config(gpu: bool, scratch: str) -> config.TorchConfig:
    """Train's own way listens on every interface, so a Ray that is on loopback meets through a file in `scratch`."""
    real = gpu and ray.get(_has_cuda.remote())  # a GPU may be only a resource's name
    options: dict[str, Any] = {"backend": "nccl" if real else "gloo", "timeout_s": PEER_SECONDS}
    if all(_is_loopback(node["NodeManagerAddress"]) for node in ray.nodes()):
        return _FileConfig(init_method=f"file://{scratch}/rendezvous", **options)
    return config.TorchConfig(**options)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@ray.remote(num_cpus=0, num_gpus=0.01)
def _has_cuda() -> bool:
    return torch.cuda.is_available()


class _FileBackend(config._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(config._set_torch_distributed_env_vars)
        join, world = config._setup_torch_process_group, len(worker_group)
        meeting = (backend_config.init_method, backend_config.timeout_s)
        ray.get(
            [
                worker_group.execute_single_async(i, join, backend_config.backend, i, world, *meeting)
                for i in range(world)
            ]
        )


@dataclass
class _FileConfig(config.TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _FileBackend
