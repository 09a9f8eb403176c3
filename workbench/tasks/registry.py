"""A prior is one function, `(rng, x, **options) -> Signal`, known by name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import unknown
from workbench.kernels.families import Kernel, Rng

Range = tuple[float, float]


@dataclass(frozen=True)
class Signal:
    """One task's truth: a `function` of x, or a `kernel` to draw functions from.

    `params` are what probes try to read; every task of a prior must give the same names.
    """

    params: dict[str, float] = field(default_factory=dict)
    function: Callable[[Array], Array] | None = None
    kernel: Kernel | None = None
    noise_std: float = 0.0
    sample: Callable[[Array], tuple[Array, Array, Array]] | None = None
    """In place of a function or a kernel: from x to x as it is recorded, f and y.

    It serves a prior whose noise is not normal, whose y is a class, or that hides part of x.
    """


Prior = Callable[..., Signal]
_Decorated = TypeVar("_Decorated", bound=Prior)
_PRIORS: dict[str, Prior] = {}


def register_prior(name: str) -> Callable[[_Decorated], _Decorated]:
    """Decorator: make a prior available by `name`, as a probe task and for training."""

    def register(prior: _Decorated) -> _Decorated:
        _PRIORS[name] = prior
        return prior

    return register


def prior_names() -> list[str]:
    return list(_PRIORS)


def get_prior(name: str) -> Prior:
    if name not in _PRIORS:
        raise unknown("task or prior", name, _PRIORS)
    return _PRIORS[name]


def is_shipped(prior: str) -> bool:
    return getattr(get_prior(prior), "__module__", "").startswith(f"{__package__}.")


def check_options(name: str, options: dict[str, Any]) -> None:
    valid = list(inspect.signature(get_prior(name)).parameters)[2:]
    for option in options:
        if option not in valid:
            raise unknown(f"option of {name}", option, valid)


def log_uniform(rng: Rng, bounds: Range, size: int | None = None) -> Any:
    return np.exp(rng.uniform(np.log(bounds[0]), np.log(bounds[1]), size))
