"""The range of x that a model was trained on."""

import warnings

import torch
from torch import Tensor

from workbench.core.errors import InputWarning

Domain = tuple[float, float]
DEFAULT_DOMAIN = (-1.0, 1.0)
_MAX_OVERHANG = 0.5
"""How far a context may reach beyond either end, in widths of the domain."""
_MIN_SPAN, _MAX_SPAN = 0.05, 1.5
"""Of a context's widest input, in widths of the domain."""
_TO_THE_USERS_CALL = 4  # past this function, predict and torch.no_grad


def warn_if_far(x: Tensor, domain: Domain) -> None:
    """x is [batch, n_context, n_inputs]."""
    low, high = domain
    width = high - low
    least, most = x.amin(1), x.amax(1)
    overhang = torch.maximum(low - least, most - high).amax(1) / width
    span = (most - least).amax(1) / width
    is_far = (overhang > _MAX_OVERHANG) | (span > _MAX_SPAN) | ((span > 0) & (span < _MIN_SPAN))
    if is_far.any():
        task = int(is_far.nonzero()[0])
        warnings.warn(
            f"x runs from {least[task].min():.6g} to {most[task].max():.6g}, but the model was "
            f"trained on x in [{low:g}, {high:g}], so neither its mean nor its bands can be "
            "trusted. Pass rescale=True to map x onto that range.",
            InputWarning,
            stacklevel=_TO_THE_USERS_CALL,
        )


def onto_domain(x: Tensor, x_query: Tensor, domain: Domain | None) -> tuple[Tensor, Tensor]:
    """Shift and stretch each input so that the context spans the domain."""
    low, high = domain or DEFAULT_DOMAIN
    least, most = x.amin(1, keepdim=True), x.amax(1, keepdim=True)
    span = torch.where(most > least, most - least, high - low)
    stretch = (high - low) / span
    return low + (x - least) * stretch, low + (x_query - least) * stretch
