"""One signal to look at: built from sinusoids, drawn from a task or cut from a real series."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.kernels.families import Kernel, SpectralMixture
from workbench.kernels.spectra import standardise
from workbench.series.examples import EXAMPLES, example_path
from workbench.series.reading.columns import Selection, read_file
from workbench.tasks import TaskSet
from workbench.tasks.priors.sinusoids import sinusoids

SINUSOIDS, OWN = "sinusoids", "own"
MAX_POINTS = 256
_MIN_LEFT = 3
_SAME_X = 1e-4


@dataclass(frozen=True)
class SignalSpec:
    signal: str = SINUSOIDS
    """"sinusoids", the name of an example or of a task, or "own" for `points`."""
    f1: float = 1.3
    f2: float = 3.1
    a2: float = 0.5
    f3: float = 4.4
    a3: float = 0.0
    phase: float = 0.0
    noise: float = 0.05
    n_context: int = 40
    spacing: str = "random"
    index: int = 0
    """Which of a task's signals, and the seed of the noise and the spacing."""
    edits: tuple[tuple[float, ...], ...] = ()
    """In order: (x, y) adds a point, and (x,) removes the nearest one. Of several at one x,
    (x, y, 0) removes the nearest to y."""
    points: tuple[tuple[float, float], ...] = ()
    """(x, y) of a series in any units, with x ascending."""


@dataclass(frozen=True)
class Sample:
    x: Array
    y: Array
    noise_std: float
    kernel: Kernel | None
    """The true one, where there is one."""


@lru_cache(maxsize=len(EXAMPLES))
def _example(name: str) -> tuple[Array, Array]:
    data = read_file(example_path(name), Selection())[0]
    return data.x, data.y


def _window(x: Array, y: Array, n_points: int) -> Sample:
    """A series' last points, in the units that the models were trained on."""
    x, y = x[-n_points:], y[-n_points:]
    if len(x) < _MIN_LEFT or not np.ptp(x):
        raise InputError("There is no series to show; open one from the Discover page.")
    return Sample(2 * (x - x[0]) / np.ptp(x) - 1, standardise(y), 0.0, None)


def _clean(spec: SignalSpec, rng: np.random.Generator) -> Sample:
    n = spec.n_context
    if spec.signal in EXAMPLES:
        return _window(*_example(spec.signal), n)
    if spec.signal == OWN:
        x, y = np.reshape(spec.points, (-1, 2)).T
        return _window(x, y, n)
    if spec.signal != SINUSOIDS:
        tasks = TaskSet.parse({"prior": spec.signal, "n_context": n, "spacing": spec.spacing})
        number, row = divmod(spec.index, tasks.batch_size)
        batch = tasks.batch(number, row + 1)
        return Sample(batch.x[row], batch.y[row], batch.noise_std[row], batch.kernels[row])
    x = np.linspace(-1, 1, n) if spec.spacing == "even" else rng.uniform(-1, 1, MAX_POINTS)[:n]
    frequencies, amplitudes = np.array([[spec.f1, spec.f2, spec.f3], [1, spec.a2, spec.a3]])
    kernel = SpectralMixture(amplitudes**2 / 2, frequencies, np.full(3, 0.01))
    return Sample(x, sinusoids(frequencies, amplitudes, [spec.phase, 1, 2])(x), 0.0, kernel)


def _removed(x: Array, y: Array, edit: tuple[float, ...]) -> int:
    """x decides, so that the same point stays out when a slider moves its y."""
    distance = np.abs(x - edit[0])
    if len(edit) == 1:
        return int(distance.argmin())
    at_this_x = distance <= distance.min() + _SAME_X
    return int(np.where(at_this_x, np.abs(y - edit[1]), np.inf).argmin())


def build(spec: SignalSpec) -> Sample:
    """With x ascending."""
    rng = np.random.default_rng(spec.index)
    clean = _clean(spec, rng)
    x, y = clean.x, clean.y + spec.noise * rng.standard_normal(len(clean.y))
    for edit in spec.edits:
        if len(edit) == 2:
            x, y = np.append(x, edit[0]), np.append(y, edit[1])
        elif len(x) > _MIN_LEFT:
            kept = np.arange(len(x)) != _removed(x, y, edit)
            x, y = x[kept], y[kept]
        else:
            raise InputError(f"At least {_MIN_LEFT} points must stay. Undo the edits.")
    order = np.argsort(x)
    return Sample(x[order], y[order], float(np.hypot(clean.noise_std, spec.noise)), clean.kernel)
