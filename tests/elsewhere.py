"""A stand-in for a GPU. Its tensors have real values, but refuse to mix with the CPU's or to become arrays."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
CPU = torch.device("cpu")


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    device = property(lambda self: DEVICE)
    is_cpu = False

    def numpy(self):
        raise TypeError("A tensor on a device became an array.")


def _placed(value, device):
    """The same values, and the same place in autograd's graph."""
    kind = Elsewhere if device == DEVICE else torch.Tensor
    return value if type(value) is kind else value.as_subclass(kind)


class SecondDevice(TorchFunctionMode):
    """Counts the products that run on either device, by their size."""

    def __init__(self):
        super().__init__()
        self.work = {CPU: 0, DEVICE: 0}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        given = tree_leaves((args, kwargs))
        tensors = [value for value in given if isinstance(value, torch.Tensor)]
        devices = [value for value in given if isinstance(value, torch.device)] + [CPU] * (name == "cpu")
        there = any(isinstance(tensor, Elsewhere) for tensor in tensors)
        if there and name != "copy_" and any(type(t) is not Elsewhere and t.dim() for t in tensors):
            raise RuntimeError(f"{name} was given tensors on two devices.")
        target = devices[0] if devices else DEVICE if there else CPU
        args, kwargs = tree_map_only(torch.device, lambda _: CPU, (args, kwargs))
        result = function(*args, **kwargs)
        if name in ("linear", "matmul", "conv2d", "addmm", "linalg_eigh", "embedding_bag", "topk"):
            self.work[target] += sum(tensor.numel() for tensor in tensors)
        return tree_map_only(torch.Tensor, lambda tensor: _placed(tensor, target), result)
