"""On the GPU if there is one: two fits of MNIST, and the regressors beside a loop over one torch MLP at a time.

`work` needs no GPU. It counts those fits' operations, arithmetic and bytes by stage.
"""

from collections import Counter
from contextlib import contextmanager
from itertools import islice
from unittest.mock import patch

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from classpull import CentroidTransformer, pipeline
from classpull.networks.descent import Descent
from classpull.networks.regressors import UNITS, Examples
from classpull.numerics.devices import pick_device
from classpull.planning import Shape, make_recipe
from classpull.stages import train_slice
from common import image_data, image_draw, main, show, timed

LATENTS, LOOPED = 256, 8


def loop(examples, schedule, device):
    inputs, targets = (table.to(device) for table in (examples.inputs, examples.targets))
    for feature in range(LOOPED):
        network = nn.Sequential(nn.Linear(LATENTS, UNITS), nn.ReLU(), nn.Linear(UNITS, 1)).to(device)
        optimiser = torch.optim.AdamW(network.parameters(), fused=True)
        for batch in torch.randint(len(inputs), (schedule.steps, schedule.batch_size), device=device):
            optimiser.zero_grad()
            loss = nn.functional.mse_loss(network(inputs[batch])[:, 0], targets[batch, feature])
            loss.backward()
            optimiser.step()
    return loss.item()  # waits for the device


def regressors(options):
    device = pick_device("auto")
    examples = Examples(*torch.rand(2, 20_000, LATENTS), torch.ones(20_000))
    recipe = make_recipe(CentroidTransformer(latent_size=LATENTS).settings(), Shape(600, 0, 784, 10))
    loop(examples, recipe.mapping.schedule, device)  # warms the device up
    baseline = timed(loop, examples, recipe.mapping.schedule, device)[1] * LATENTS / LOOPED
    print(f"On {device}, the loop takes {baseline:.1f} s, scaled up from {LOOPED} of the {LATENTS} regressors.")
    for size in (16, LATENTS):
        seconds = sum(timed(train_slice, examples, range(s, s + size), recipe)[1] for s in range(0, LATENTS, size))
        print(f"regressors_per_task={size}: {seconds:.1f} s, {baseline / seconds:.1f}x")


def mnist_fits(options):
    data = image_data(options, "mnist")
    draw, sizes = image_draw(data, "mnist", options.seed), {"hidden_sizes": (512,), "latent_size": LATENTS}
    return draw, {
        "all labels": lambda **more: CentroidTransformer(**sizes, **more).fit(data.X[~data.test], data.y[~data.test]),
        "600 labels": lambda **more: CentroidTransformer(image_shape=(28, 28), **more).fit(
            draw.X, draw.y, draw.unlabelled
        ),
    }


def mnist(options):
    draw, fits = mnist_fits(options)
    for name, fit in fits.items():
        fitted, seconds = timed(fit)
        accuracy = (fitted.class_probabilities(draw.X_test).argmax(1) == draw.y_test).mean()
        print(f"{name}: {accuracy:.1%} in {seconds:.1f} s", fitted.summary_["seconds"], fitted.summary_["devices"])


class Tally(TorchDispatchMode):
    """Every operation but a view counts, with the bytes of its arguments and results, each `times` over."""

    def __init__(self):
        super().__init__()
        self.stages, self.stage, self.times = {}, "reading", 1

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, kwargs = function(*args, **kwargs or {}), kwargs or {}
        if not function.is_view:
            looks_up = "index" in function.__name__ or "embedding" in function.__name__
            tensors = [t for t in tree_leaves((result, result if looks_up else args)) if isinstance(t, torch.Tensor)]
            count = flop_registry.get(function.overloadpacket)
            found = {"operations": 1, "GFLOP": count(*args, **kwargs, out_val=result) / 1e9 if count else 0}
            found["GB"] = sum(t.numel() * t.itemsize for t in tensors) / 1e9
            self.stages.setdefault(self.stage, Counter()).update({k: v * self.times for k, v in found.items()})
        return result


def work(options):
    """One step of each training stands for all. Slices of regressors have a GPU's size."""
    run, stage = Descent.run, pipeline.Run.stage

    def one_step(self, *args, **kwargs):
        yield from islice(steps := run(self, *args, **kwargs), 1)
        tally.times = self.schedule.steps - 1
        yield from islice(steps, 1)
        tally.times = 1

    @contextmanager
    def named(self, name):
        tally.stage = name
        with stage(self, name):
            yield

    for name, fit in mnist_fits(options)[1].items():
        with patch.object(Descent, "run", one_step), patch.object(pipeline.Run, "stage", named), Tally() as tally:
            fit(device="cpu", regressors_per_task=LATENTS)
        show([{name: key, **found} for key, found in tally.stages.items()], name)


if __name__ == "__main__":
    main(__doc__, {part.__name__: part for part in (mnist, regressors, work)})
