"""Predict a property from microstructures, fast and exactly, and measure how that scales."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mkscale.io.structures import read_structures
    from mkscale.model.estimator import PropertyModel, load_model
    from mkscale.model.pca import TwoPointPCA
    from mkscale.model.response_features import ResponseFeatures
    from mkscale.model.two_point import two_point
    from mkscale.physics.conductivity import conductivity_tensor, effective_conductivity
    from mkscale.physics.stiffness import effective_stiffness, stiffness_tensor
    from mkscale.physics.tortuosity import tortuosity
    from mkscale.synthesis import synthesize
    from mkscale.tracing.recorder import trace

__version__ = "0.2.0"
__all__ = [
    "PropertyModel",
    "ResponseFeatures",
    "TwoPointPCA",
    "conductivity_tensor",
    "effective_conductivity",
    "effective_stiffness",
    "load_model",
    "read_structures",
    "stiffness_tensor",
    "synthesize",
    "tortuosity",
    "trace",
    "two_point",
]

# Loaded on first use, so that planning and Dask workers do not pay for scikit-learn.
_MODULES = {
    "PropertyModel": "model.estimator",
    "ResponseFeatures": "model.response_features",
    "TwoPointPCA": "model.pca",
    "conductivity_tensor": "physics.conductivity",
    "effective_conductivity": "physics.conductivity",
    "effective_stiffness": "physics.stiffness",
    "load_model": "model.estimator",
    "read_structures": "io.structures",
    "stiffness_tensor": "physics.stiffness",
    "synthesize": "synthesis",
    "tortuosity": "physics.tortuosity",
    "trace": "tracing.recorder",
    "two_point": "model.two_point",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mkscale' has no attribute {name!r}")
    return getattr(import_module(f"mkscale.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
