"""What the adapters share."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from probes.seeding import seeded
from workbench.core.errors import InputError, MissingPart, missing_extra
from workbench.models.foreign import Foreign
from workbench.models.inputs import as_labels, as_tensor, location_and_scale, widened
from workbench.models.taps import Sizes
from workbench.models.twins import fill_zero_matrices

Build = Callable[[], nn.Module]
"""Makes a checkpoint's network with new weights."""
_MAX_WEIGHT = 1e8
_MIN_GAP = 256
"""Zeros in a row. Training leaves none, and a page of a disk holds a thousand."""


@contextmanager
def importing(package: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise missing_extra(package, extra) from None


@contextmanager
def reading(location: str, family: str) -> Iterator[None]:
    """A package may fail in any way on a config or weights that are not its own."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise InputError(
            f"{location} is no {family} checkpoint that can be read. {reason}"
        ) from error


def _has_gap(matrix: Tensor) -> bool:
    """Whether a long run of zeros starts or ends inside a row. Pruning takes whole rows."""
    is_zero = np.pad((matrix == 0).flatten().numpy(), 1)
    runs = np.flatnonzero(is_zero[1:] != is_zero[:-1]).reshape(-1, 2)  # [run, (start, end)]
    long_runs = runs[runs[:, 1] - runs[:, 0] >= max(_MIN_GAP, matrix.shape[-1])]
    return bool((long_runs % matrix.shape[-1]).any())


def _damage(weight: Tensor, may_be_zero: bool) -> str | None:
    """These files have no checksum, and a broken download leaves zeros or arbitrary bytes."""
    if not (weight.float().abs() < _MAX_WEIGHT).all():
        return "holds NaN or absurdly large numbers"
    if weight.numel() and not weight.any() and not may_be_zero:
        return "is all zeros"
    if weight.ndim > 1 and _has_gap(weight):
        return "has a long stretch of zeros"
    return None


def with_weights(build: Build, weights: dict[str, Tensor]) -> nn.Module:
    with seeded(0):  # leaves the user's random numbers alone
        module = build()
    starts_at_zero = {name for name, value in module.named_parameters() if not value.any()}
    module.load_state_dict(weights)
    for name, value in module.named_parameters():
        may_be_zero = name in starts_at_zero or (value.ndim == 1 and name.endswith("bias"))
        if damage := _damage(value.detach(), may_be_zero):
            raise InputError(
                f"That checkpoint is damaged: {name} {damage}. Download or copy it again."
            )
    return module


class Adapter(Foreign):
    """A subclass declares its taps in `__init__`, and supplies `_run` and `_standard_moments`.

    A classifier sets `max_classes`. Its output is the logits, as [batch, n_query, class, 1].
    """

    standardises_y = True
    """Whether the package gives its network y less its mean, over its deviation."""

    def __init__(self, module: nn.Module, build: Build) -> None:
        super().__init__(module.eval().requires_grad_(False))
        self._build = build

    def _run(self, x: Tensor, y: Tensor, x_query: Tensor) -> Tensor:
        """The network's output, [batch, n_query, n_outputs], for checked float64 inputs."""
        raise NotImplementedError

    def _classify(self, x: Tensor, labels: Tensor, x_query: Tensor) -> Tensor:
        """[batch, n_query, max_classes]"""
        return self._run(x, labels, x_query)

    def _standard_moments(self, out: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _n_classes(self, y: Any, n_classes: int) -> int:
        """A model that only classifies need not be told: it counts up to the largest label."""
        if not (n_classes or self.regresses):
            n_classes = max(int(as_tensor(y, "y", self.device).max()) + 1, 2)
        self._require_room_for(n_classes)
        return n_classes

    def _sizes(self, x: Tensor, y: Tensor, x_query: Tensor) -> Sizes:
        batch, n_query = x_query.shape[:2]
        return {"batch": batch, "n_query": n_query, "head": self.n_heads}

    def _typed(self, values: Tensor) -> Tensor:
        return values.to(self._a_weight())

    def _units(self, y: Any) -> tuple[Tensor, Tensor]:
        location, scale = location_and_scale(torch.atleast_2d(as_tensor(y, "y", self.device)))
        if self.standardises_y:
            return location, scale
        return torch.zeros_like(location), torch.ones_like(scale)

    def forward(self, x: Any, y: Any, x_query: Any, n_classes: int = 0) -> Tensor:
        x, y, x_query = self.task_tensors(x, y, x_query)
        with self._tapped(self._sizes(x, y, x_query)):
            if n_classes := self._n_classes(y, n_classes):
                return self._classify(x, as_labels(y, n_classes), x_query)[..., :n_classes, None]
            location, scale = self._units(y)
            return self._run(x, (y - location) / scale, x_query)

    def _as_output(self, decoded: Tensor) -> Tensor:
        """What the network's head gives, in the form of `forward`."""
        return decoded if self.regresses else decoded[..., None]

    def output_from(self, h: Tensor, x: Any, y: Any, x_query: Any, n_classes: int = 0) -> Tensor:
        n_classes = self._n_classes(y, n_classes)
        return self.unembed(h)[:, :, :n_classes] if n_classes else self.unembed(h)

    def class_logits(self, out: Tensor) -> Tensor | None:
        return out[..., 0] if self.classifies and out.ndim == 4 else None

    def output_readout(self, out: Tensor) -> Tensor:
        logits = self.class_logits(out)
        return self._standard_moments(out)[0] if logits is None else logits.softmax(-1)

    def nll(self, out: Tensor, y: Any, y_query: Any) -> Tensor:
        """For classes, the log loss."""
        if self.class_logits(out) is None:
            return super().nll(out, y, y_query)
        return self.log_loss(out, y_query)

    def moments(self, out: Tensor, y: Any) -> tuple[Tensor, Tensor]:
        if self.class_logits(out) is not None:
            raise MissingPart("A prediction of classes has no mean.")
        location, scale = self._units(y)
        mean, std = self._standard_moments(out)
        return location + scale * widened(mean), scale * widened(std)

    def untrained_twin(self) -> Self:
        """As the package would start it, except that no matrix is zero."""
        with seeded(0):
            module = self._build()
            fill_zero_matrices(module)
        return self._around(module.to(self._a_weight()).eval().requires_grad_(False))


class BarAdapter(Adapter):
    """For a network that gives the logits of its package's bar distribution, `bars`.

    One that only classifies has none.
    """

    def __init__(self, module: nn.Module, build: Build, bars: nn.Module | None) -> None:
        super().__init__(module, build)
        self.bars: Any = bars
        self.regresses = bars is not None

    def _standard_moments(self, out: Tensor) -> tuple[Tensor, Tensor]:
        return self.bars.mean(out), self.bars.variance(out).clamp(min=0).sqrt()

    def nll(self, out: Tensor, y: Any, y_query: Any) -> Tensor:
        if self.class_logits(out) is not None:
            return super().nll(out, y, y_query)
        if "FullSupport" not in type(self.bars).__name__:
            raise MissingPart("This model has no density beyond its outermost bars.")
        location, scale = self._units(y)
        z = (as_tensor(y_query, "y_query", self.device) - location) / scale
        bars = copy.deepcopy(self.bars)  # the packages' loss writes to a buffer of the model
        return bars(out, z.to(out).expand(out.shape[:-1]).clone()) + scale.log().to(out)
