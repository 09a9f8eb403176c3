"""The range of x that a model was trained on, and what to do about x that lies elsewhere.

Every length here is in widths of the domain. A stationary model sees only differences of x, so
it may stray further than one that encodes where x lies.
"""

import torch
from torch import Tensor

from workbench.core.errors import InputError, Setting
from workbench.models.inputs import location_and_scale

Domain = tuple[float, float]
DEFAULT_DOMAIN = (-1.0, 1.0)
_HALF_WINDOW = 0.5
"""How far after its context a model forecasts. A stationary one reaches as far before it."""
_MARGIN = 0.1
"""What any other model allows before its domain, and at either end for its context."""
_FADE = 0.1
"""Beyond its reach, a prediction gives way to the prior's over this distance."""
_MIN_SPAN, _MAX_SPAN = 0.05, 1.5
"""Of a context's widest input."""
_UNRESOLVED_SPAN = 0.002
"""Points within this are all one point to a model."""
_BY_CHANCE = 1e-6
_PRIOR_SPREAD = 1.25
"""Times the context's own, which a window of a few cycles understates."""


def _ends(x: Tensor, domain: Domain) -> tuple[Tensor, Tensor]:
    """The least and the most of each input, [batch, 1, n_inputs], with the domain as [0, 1]."""
    low, high = domain
    scaled = (x.detach() - low) / (high - low)
    return scaled.amin(1, keepdim=True), scaled.amax(1, keepdim=True)


def is_ordinary(x: Tensor, x_query: Tensor, domain: Domain) -> bool:
    """A quick test that nothing below applies: most passes stop here."""
    low, high = domain
    least, most = x.detach().aminmax(dim=1)
    first, last = x_query.detach().aminmax()
    return (
        low <= min(least.min().item(), first.item())
        and most.max().item() <= high
        and last.item() <= high + _HALF_WINDOW * (high - low)
        and (most - least).min().item() >= _MIN_SPAN * (high - low)
    )


def _is_outside(least: Tensor, most: Tensor, is_stationary: bool) -> Tensor:
    overhang = _HALF_WINDOW if is_stationary else _MARGIN
    return ((least < -overhang) | (most > 1 + overhang) | (most - least > _MAX_SPAN)).any(2)


def _is_narrow(least: Tensor, most: Tensor, limit: float, n_points: int) -> Tensor:
    """A few random points lie close together now and then, which says nothing of their units."""
    span = (most - least).amax(2)
    return (span > 0) & (span < min(limit, (_BY_CHANCE / n_points) ** (1 / (n_points - 1))))


def onto_domain(x: Tensor, x_query: Tensor, domain: Domain | None) -> tuple[Tensor, Tensor]:
    """Shift and stretch each input so that the context spans the domain."""
    low, high = domain or DEFAULT_DOMAIN
    least, most = x.amin(1, keepdim=True), x.amax(1, keepdim=True)
    span = torch.where(most > least, most - least, high - low)
    stretch = (high - low) / span
    return low + (x - least) * stretch, low + (x_query - least) * stretch


def in_domain_units(
    x: Tensor, x_query: Tensor, domain: Domain, is_stationary: bool
) -> tuple[Tensor, Tensor]:
    """`onto_domain`, for those tasks alone whose x is evidently in other units."""
    if is_ordinary(x, x_query, domain):
        return x, x_query
    ends = _ends(x, domain)
    is_far = _is_outside(*ends, is_stationary) | _is_narrow(*ends, _MIN_SPAN, x.shape[1])
    mapped, mapped_query = onto_domain(x, x_query, domain)
    return mapped.where(is_far[..., None], x), mapped_query.where(is_far[..., None], x_query)


def _excess(ends: tuple[Tensor, Tensor], queries: Tensor, is_stationary: bool) -> Tensor:
    """How far each of the scaled queries lies beyond the model's reach."""
    least, most = ends
    if is_stationary:
        first, last = least.clamp(max=0) - _HALF_WINDOW, most.clamp(min=1) + _HALF_WINDOW
    else:
        first, last = -_MARGIN / 2, 1 + _HALF_WINDOW
    return torch.maximum(first - queries, queries - last).amax(2)


def prior_shares(x: Tensor, x_query: Tensor, domain: Domain, is_stationary: bool) -> Tensor:
    """[batch, n_query]: zero within the model's reach, and one far from the context."""
    low, high = domain
    excess = _excess(_ends(x, domain), (x_query - low) / (high - low), is_stationary)
    return (excess / _FADE).clamp(0, 1)


def with_prior(mean: Tensor, std: Tensor, y: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The moments of a mixture of the prediction and the prior, as the context's y shows it."""
    location, scale = location_and_scale(y)
    between = shares * (1 - shares) * (mean - location) ** 2
    variance = torch.lerp(std**2, (_PRIOR_SPREAD * scale) ** 2, shares) + between
    return torch.lerp(mean, location, shares), torch.where(shares > 0, variance.sqrt(), std)


def require_near(x: Tensor, x_query: Tensor, domain: Domain, is_stationary: bool) -> None:
    """Refuse x on which the network's own output means nothing."""
    if is_ordinary(x, x_query, domain):
        return
    ends, query_ends = _ends(x, domain), torch.cat(_ends(x_query, domain), dim=1)
    is_narrow = _is_narrow(*ends, _UNRESOLVED_SPAN, x.shape[1])
    if is_narrow.any():  # queries across the domain show that the units are the model's
        is_narrow &= (query_ends - ends[0]).abs().amax((1, 2))[:, None] < _MIN_SPAN
    is_far = is_narrow | _is_outside(*ends, is_stationary)
    if is_far.any():
        raise InputError(
            f"x runs {_from_to(x[is_far[:, 0]][0])}, but the model was trained on x in "
            f"[{domain[0]:g}, {domain[1]:g}]. Map x onto that range, as predict does unless ",
            Setting("rescale", False),
            ".",
        )
    if _excess(ends, query_ends, is_stationary).max() >= _FADE:
        raise InputError(
            f"x_query runs {_from_to(x_query)}, too far from x for the network's own output to "
            "mean anything. Use predict, which falls back on the prior there."
        )


def _from_to(points: Tensor) -> str:
    return f"from {points.min().item():.10g} to {points.max().item():.10g}"
