"""Model files of earlier formats, as today's parts. Each gives the outputs that it always gave."""

from itertools import count, takewhile

from classpull.features.base import Features
from classpull.features.image import EdgeFeatures
from classpull.features.table import TableFeatures
from classpull.model import Model
from classpull.networks.autoencoder import Autoencoder, Convolution, Dense
from classpull.networks.decoder import Columns
from classpull.networks.mapper import Mapper
from classpull.networks.regressors import Regressors
from classpull.novelty import Novelty
from classpull.numerics.parts import Tensors


def from_format_1(tensors: Tensors) -> Model:
    """In format 1 the names that are present are the architecture."""

    def under(prefix: str) -> dict:
        return {
            name.removeprefix(f"{prefix}."): value for name, value in tensors.items() if name.startswith(f"{prefix}.")
        }

    def layers(name: str) -> tuple[Dense, ...]:
        return tuple(Dense(**layer) for layer in takewhile(bool, (under(f"{name}.{i}") for i in count())))

    scaler = under("scaler")
    varies, root, image = scaler.pop("varies"), scaler.pop("root", None), scaler.pop("image", None)
    features: Features = TableFeatures(**scaler, root=root is not None)
    if image is not None:
        features = EdgeFeatures(**scaler, shape=tuple(image.tolist()[:3]), cells=int(image[3]))
    filters, mapper = under("convolution"), None
    network = Autoencoder(
        layers("encoder"),
        layers("decoder"),
        Dense(**under("head.0")),
        Convolution(**filters) if filters else None,
        tensors.get("metric.factor"),
    )
    if under("regressors"):
        parts = (tensors[f"regressors.{layer}.{part}"] for layer in ("hidden", "output") for part in ("weight", "bias"))
        mapper = Mapper(Regressors(*parts), tensors.get("encoder.centres"), tensors.get("regressors.bounds"))
    return Model(
        columns=Columns(features.mean, features.spread * varies),
        features=features,
        autoencoder=network,
        mapper=mapper,
        novelty=Novelty(**under("novelty")),
    )


def looks_whole(tensors: Tensors) -> bool:
    """Format 1 has no checksum, but no fit leaves a first layer empty, a spread of zero or a number undefined."""
    layers = [value for name, value in tensors.items() if name.endswith(("encoder.0.weight", "hidden.weight"))]
    scales = [value for name, value in tensors.items() if name.endswith(("spread", "unit"))]
    finite = all(value.isfinite().all() for value in tensors.values())
    return finite and all(layer.any() for layer in layers) and all(scale.all() for scale in scales)
