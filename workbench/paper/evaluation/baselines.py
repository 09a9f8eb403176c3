"""Kernels fitted by optimisation, to compare decoders with. Each returns a predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

from probes.seeding import seeded
from workbench.core.arrays import Array, as_points
from workbench.kernels.exact import Prediction, log_marginal_likelihood, posterior
from workbench.kernels.families import (
    RBF,
    Additive,
    Kernel,
    Matern,
    Periodic,
    Product,
    SpectralMixture,
    Sum,
)

GPYTORCH_STEPS = 300
_DEEP_STEPS = 500
_N_FEATURES = 128


@dataclass(frozen=True)
class FittedKernel:
    """A kernel and a noise level, used as a zero-mean GP."""

    kernel: Kernel
    noise_std: float

    def __call__(self, x: Array, y: Array, x_query: Array) -> Prediction:
        return posterior(self.kernel, x, y, x_query, self.noise_std)


Predictor = Callable[[Array, Array, Array], Prediction]


def lomb_scargle(x: Array, y: Array, frequencies: Array) -> Array:
    """astropy's periodogram, averaged over the realisations of y, [M, points]."""
    from astropy.timeseries import LombScargle

    powers = [LombScargle(x, row).power(frequencies.clip(0.01), method="cython") for row in y]
    return np.nan_to_num(np.mean(powers, axis=0)).clip(0, 1)


def _ascend(parameters: Any, objective: Callable[[], Tensor], steps: int, rate: float) -> None:
    optimiser = torch.optim.Adam(parameters, lr=rate)
    with torch.enable_grad():
        for _ in range(steps):
            optimiser.zero_grad()
            (-objective()).backward()
            optimiser.step()


def gpytorch_mixture(
    x: Array, y: Array, start: SpectralMixture, steps: int = GPYTORCH_STEPS, rate: float = 0.05
) -> FittedKernel:
    """GPyTorch's spectral mixture and noise by Adam, in float64; y is [M, points] about zero."""
    from workbench.kernels.gpytorch_export import gpytorch, mixture_kernel

    scale = float(np.sqrt(np.mean(y**2)))
    points, values = torch.tensor(x), torch.tensor(y / scale).squeeze(0)
    kernel = mixture_kernel([start.scaled(1 / start.weights.sum())])
    floor = gpytorch.constraints.GreaterThan(1e-5)
    likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=floor).double()
    likelihood.noise = 0.02

    def objective() -> Tensor:
        prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(points), kernel(points))
        return likelihood(prior).log_prob(values).mean() / len(x)

    with gpytorch.settings.max_cholesky_size(10_000):
        _ascend([*kernel.parameters(), *likelihood.parameters()], objective, steps, rate)
    fitted = (kernel.mixture_weights, kernel.mixture_means, kernel.mixture_scales)
    mixture = SpectralMixture(*(column.detach().numpy().ravel() for column in fitted))
    return FittedKernel(mixture.scaled(scale**2), scale * likelihood.noise.item() ** 0.5)


def periodogram_start(
    x: Array, y: Array, frequencies: Array, count: int, bandwidth: float
) -> SpectralMixture:
    """The `count` highest Lomb-Scargle peaks, as a start for `gpytorch_mixture`."""
    from scipy.signal import find_peaks

    power = lomb_scargle(x, y, frequencies)
    peaks = find_peaks(np.pad(power, 1))[0] - 1
    top = np.resize(peaks[np.argsort(-power[peaks])], count)
    return SpectralMixture(power[top] + 1e-3, frequencies[top], np.full(count, bandwidth))


def _parameters(kernel: Kernel) -> list[float]:
    match kernel:
        case Sum() | Product():
            return _parameters(kernel.left) + _parameters(kernel.right)
        case Additive():
            return [value for part in kernel.parts for value in _parameters(part)]
        case SpectralMixture():
            return [*kernel.weights, *kernel.frequencies, *kernel.bandwidths]
    return [value for name, value in vars(kernel).items() if name != "nu"]


def _rebuilt(kernel: Any, values: Any) -> Any:
    """`kernel`'s family, with the next of the iterator `values` as its parameters."""
    match kernel:
        case Sum() | Product():
            return type(kernel)(_rebuilt(kernel.left, values), _rebuilt(kernel.right, values))
        case Additive():
            return Additive(tuple(_rebuilt(part, values) for part in kernel.parts))
        case SpectralMixture():
            return SpectralMixture(
                *np.fromiter(values, float, 3 * len(kernel.weights)).reshape(3, -1)
            )
        case Matern():
            return Matern(next(values), kernel.nu, next(values))
        case RBF() | Periodic():
            return type(kernel)(*(next(values) for _ in vars(kernel)))
    raise TypeError(f"Cannot fit a {type(kernel).__name__}.")


def true_family(
    x: Array, y: Array, truth: Kernel, noise_std: float, evaluations: int = 200
) -> FittedKernel:
    """The paper's oracle: the true family at its maximum likelihood, started from the truth."""
    start = np.log(_parameters(truth))

    def build(logs: Array) -> Kernel:
        return _rebuilt(truth, iter(np.exp(logs)))

    found = minimize(
        lambda logs: -log_marginal_likelihood(build(logs), x, y, noise_std) / y.size,
        start,
        method="L-BFGS-B",
        bounds=np.column_stack([start - 3, start + 3]),
        options={"maxfun": evaluations, "eps": 1e-6},
    )
    return FittedKernel(build(found.x), noise_std)


@dataclass(frozen=True)
class _FeatureKernel(Kernel):
    """A kernel given by a torch function of two sets of points; its variance is constant."""

    function: Callable[[Tensor, Tensor], Tensor]

    @torch.no_grad()
    def gram(self, a: Array, b: Array) -> Array:
        return self.function(torch.tensor(a), torch.tensor(b)).numpy()

    def features(self, rng: Any, n: int) -> tuple[Array, Array]:
        raise NotImplementedError("A learned feature map has no spectrum to draw from.")


def _fit_features(
    x: Array,
    y: Array,
    shape: Callable[[Tensor, Tensor], Tensor],
    parameters: list[Tensor],
    steps: int,
) -> FittedKernel:
    points, values = torch.tensor(as_points(x)), torch.tensor(y)
    logs = torch.tensor([0.0, -2.0], dtype=torch.float64, requires_grad=True)  # variance, noise

    def gram(a: Tensor, b: Tensor) -> Tensor:
        return logs[0].exp() * shape(a, b)

    def objective() -> Tensor:
        noise = ((2 * logs[1]).exp() + 1e-5) * torch.eye(len(x))
        factor = torch.linalg.cholesky(gram(points, points) + noise)
        white = torch.linalg.solve_triangular(factor, values.T, upper=False)
        return -0.5 * white.square().mean() - factor.diagonal().log().mean()

    _ascend([logs, *parameters], objective, steps, 0.01)
    return FittedKernel(_FeatureKernel(gram), float(np.sqrt(np.exp(2 * logs[1].item()) + 1e-5)))


def deep_kernel(x: Array, y: Array, steps: int = _DEEP_STEPS) -> FittedKernel:
    """An RBF kernel on a 1-64-64-2 tanh network; Adam at 0.01, as in the paper's later version."""
    with seeded(0):
        layers = [nn.Linear(1, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2)]
    network = nn.Sequential(*layers).double()

    def shape(a: Tensor, b: Tensor) -> Tensor:
        return (-0.5 * (network(a)[:, None] - network(b)).square().sum(2)).exp()

    return _fit_features(x, y, shape, list(network.parameters()), steps)


def random_features(x: Array, y: Array, steps: int = _DEEP_STEPS) -> FittedKernel:
    """128 random Fourier features of an RBF kernel, whose lengthscale is learned."""
    directions = torch.tensor(np.random.default_rng(0).standard_normal((1, _N_FEATURES)))
    log_lengthscale = torch.tensor(np.log(0.3), requires_grad=True)

    def shape(a: Tensor, b: Tensor) -> Tensor:
        u, v = (points @ directions / log_lengthscale.exp() for points in (a, b))
        return (u.cos() @ v.cos().T + u.sin() @ v.sin().T) / _N_FEATURES

    return _fit_features(x, y, shape, [log_lengthscale], steps)
