"""The released path of `workbench.attention.views`."""

from workbench.paper.attention.views import (
    any_dimension,
    backbones,
    feeder_accuracy,
    feeder_density,
    linear_attention,
    localisation,
    model_localisation,
    order_dependence,
    regimes,
    relevance,
    scaling,
    theorem,
)

__all__ = [
    "any_dimension",
    "backbones",
    "feeder_accuracy",
    "feeder_density",
    "linear_attention",
    "localisation",
    "model_localisation",
    "order_dependence",
    "regimes",
    "relevance",
    "scaling",
    "theorem",
]
