"""On the GPU if there is one: two fits of MNIST, and the regressors beside a loop over one torch MLP at a time."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from torch import nn

from classpull import CentroidTransformer
from classpull.networks.regressors import UNITS, Examples
from classpull.numerics.devices import pick_device
from classpull.planning import Shape, make_recipe
from classpull.stages import train_slice
from common import image_data, image_draw, main, score, timed

LATENTS, LOOPED = 256, 8
FITS = {"all labels": {"hidden_sizes": (512,), "latent_size": LATENTS}, "600 labels": {"image_shape": (28, 28)}}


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


def mnist(options):
    """Each fit starts a process, so that it pays for CUDA's start-up as a user's first fit does."""
    for name in FITS:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(fit_mnist, name, options).result()


def fit_mnist(name, options):
    data = image_data(options, "mnist")
    draw = image_draw(data, "mnist", options.seed)
    rows = (data.X[~data.test], data.y[~data.test]) if name == "all labels" else (draw.X, draw.y, draw.unlabelled)
    for turn in ("first", "second"):
        fitted, seconds = timed(CentroidTransformer(**FITS[name]).fit, *rows)
        found = score(fitted.transform, draw)["accuracy"], fitted.summary_["seconds"], fitted.summary_["devices"]
        print(f"{name}, the {turn} fit: {seconds:.1f} s", *found, flush=True)


if __name__ == "__main__":
    main(__doc__, {"mnist": mnist, "regressors": regressors})
