"""Predict a property from microstructures, fast and exactly, and measure how that scales."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mkscale.descriptors.description import describe as describe
    from mkscale.io.source import read_structures as read_structures
    from mkscale.model.estimator import PropertyModel as PropertyModel
    from mkscale.model.estimator import load_model as load_model
    from mkscale.model.transformers import ResponseFeatures as ResponseFeatures
    from mkscale.model.transformers import TwoPointPCA as TwoPointPCA
    from mkscale.model.two_point import two_point as two_point
    from mkscale.physics.conductivity import conduction_fields as conduction_fields
    from mkscale.physics.conductivity import conductivity_tensor as conductivity_tensor
    from mkscale.physics.conductivity import effective_conductivity as effective_conductivity
    from mkscale.physics.stiffness import effective_stiffness as effective_stiffness
    from mkscale.physics.stiffness import elastic_fields as elastic_fields
    from mkscale.physics.stiffness import stiffness_tensor as stiffness_tensor
    from mkscale.physics.tortuosity import tortuosity as tortuosity
    from mkscale.plotting.fit_page import write_page as write_page
    from mkscale.plotting.parity import plot_parity as plot_parity
    from mkscale.plotting.structures import plot_structures as plot_structures
    from mkscale.synthesis import synthesize as synthesize
    from mkscale.tracing.recorder import trace as trace

__version__ = "0.2.0"

# Loaded on first use, so that planning and Dask workers do not pay for scikit-learn.
_MODULES = {
    "PropertyModel": "model.estimator",
    "ResponseFeatures": "model.transformers",
    "TwoPointPCA": "model.transformers",
    "conduction_fields": "physics.conductivity",
    "conductivity_tensor": "physics.conductivity",
    "describe": "descriptors.description",
    "effective_conductivity": "physics.conductivity",
    "effective_stiffness": "physics.stiffness",
    "elastic_fields": "physics.stiffness",
    "load_model": "model.estimator",
    "plot_parity": "plotting.parity",
    "plot_structures": "plotting.structures",
    "read_structures": "io.source",
    "stiffness_tensor": "physics.stiffness",
    "synthesize": "synthesis",
    "tortuosity": "physics.tortuosity",
    "trace": "tracing.recorder",
    "two_point": "model.two_point",
    "write_page": "plotting.fit_page",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mkscale' has no attribute {name!r}")
    return getattr(import_module(f"mkscale.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
