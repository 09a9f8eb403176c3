"""One signal to look at: built from sinusoids, drawn from a task or cut from a real series."""

import json
import textwrap
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlencode

import numpy as np

from workbench.core.arrays import Array
from workbench.core.calls import literal
from workbench.core.errors import InputError
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Hidden, Settings
from workbench.dashboard.python import lines
from workbench.kernels.families import Kernel, SpectralMixture
from workbench.kernels.spectra import standardise
from workbench.reading.columns import Selection, read_file
from workbench.reading.examples import EXAMPLES, example_path
from workbench.reading.files import Upload
from workbench.tasks import TaskSet
from workbench.tasks.priors.sinusoids import sinusoids

SINUSOIDS, OWN = "sinusoids", "own"
MAX_POINTS = 256
MIN_POINTS = 3
_SAME_X, _SAME_Y = 1e-4, 1e-3
"""A click is kept to four decimals in x, and three in y."""
_BANDWIDTH = 0.01
_MAX_EDITS = 400
"""More would make the address too long to pass on."""
_MAX_VALUE = 1e4
Edit = tuple[float, ...]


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
    edits: tuple[Edit, ...] = ()
    """In order: (x, y) adds a point, (x, y, 0) removes the one at that x if there is one, and
    (x,) removes the nearest. Of several at one x, the one nearest to y goes."""
    points: tuple[tuple[float, float], ...] = ()
    """(x, y) of a series in any units, with x ascending."""


@dataclass(frozen=True)
class Sample:
    x: Array
    y: Array
    noise_std: float
    kernel: Kernel | None
    """The true one, where there is one."""
    python: str
    """The lines that give `x` and `y`."""
    kernel_python: str = ""
    """The line after those that gives `kernel`."""


def _listed(x: Array, y: Array) -> str:
    def array(name: str, values: Array) -> str:
        listed = ", ".join(f"{value:.8g}" for value in values)
        return textwrap.fill(f"{name} = np.array([{listed}])", 88, subsequent_indent="    ")

    return lines(array("x", x), array("y", y))


@cache
def _example(name: str) -> tuple[Array, Array]:
    data = read_file(example_path(name), Selection())[0]
    return data.x, data.y


def _window(x: Array, y: Array, n_points: int) -> Sample:
    """A series' last points, in the units that the models were trained on."""
    x, y = x[-n_points:], y[-n_points:]
    if len(x) < MIN_POINTS or not np.ptp(x):
        raise InputError("There is no series to show; open one from Discover or Geometry.")
    x, y = 2 * (x - x[0]) / np.ptp(x) - 1, standardise(y)
    return Sample(x, y, 0.0, None, _listed(x, y))


def _of_task(spec: SignalSpec) -> Sample:
    tasks = TaskSet.parse(
        {"prior": spec.signal, "n_context": spec.n_context, "spacing": spec.spacing}
    )
    number, row = divmod(spec.index, tasks.batch_size)
    batch = tasks.batch(number, row + 1)
    python = lines(
        f"batch = {literal(tasks)}.batch({number})", f"x, y = batch.x[{row}], batch.y[{row}]"
    )
    task = batch.x[row], batch.y[row], batch.noise_std[row], batch.kernels[row]
    return Sample(*task, python, f"kernel = batch.kernels[{row}]")


def _of_sinusoids(spec: SignalSpec, rng: np.random.Generator) -> Sample:
    n = spec.n_context
    if spec.spacing == "even":
        x, x_python = np.linspace(-1, 1, n), f"np.linspace(-1, 1, {n})"
    else:  # all are drawn, so that asking for more points only adds
        x, x_python = rng.uniform(-1, 1, MAX_POINTS)[:n], f"rng.uniform(-1, 1, {MAX_POINTS})[:{n}]"
    frequencies, amplitudes = np.array([[spec.f1, spec.f2, spec.f3], [1, spec.a2, spec.a3]])
    phases, bandwidths = [spec.phase, 1, 2], [_BANDWIDTH] * 3
    python = lines(
        f"x = {x_python}",
        f"frequencies = np.array({literal(frequencies)})",
        f"amplitudes = np.array({literal(amplitudes)})",
        f"y = np.sin(2 * np.pi * np.outer(x, frequencies) + {phases}) @ amplitudes",
    )
    kernel = SpectralMixture(amplitudes**2 / 2, frequencies, np.array(bandwidths))
    kernel_python = (
        f"kernel = kernels.SpectralMixture(amplitudes**2 / 2, frequencies, {bandwidths})"
    )
    return Sample(
        x, sinusoids(frequencies, amplitudes, phases)(x), 0.0, kernel, python, kernel_python
    )


def _clean(spec: SignalSpec, rng: np.random.Generator) -> Sample:
    n = spec.n_context
    if spec.signal in EXAMPLES:
        return _window(*_example(spec.signal), n)
    if spec.signal == OWN:
        x, y = np.reshape(spec.points, (-1, 2)).T
        return _window(x, y, n)
    return _of_sinusoids(spec, rng) if spec.signal == SINUSOIDS else _of_task(spec)


def _removed(x: Array, y: Array, edit: Edit) -> int | None:
    """x decides, so that the same point stays out when a slider moves its y."""
    distance = np.abs(x - edit[0])
    if len(edit) == 1:
        return int(distance.argmin())
    if distance.min() > _SAME_X:  # with fewer points or another spacing, it is gone already
        return None
    return int(np.where(distance <= _SAME_X, np.abs(y - edit[1]), np.inf).argmin())


def build(spec: SignalSpec) -> Sample:
    """With x ascending."""
    rng = np.random.default_rng(spec.index)
    clean = _clean(spec, rng)
    x, y = clean.x, clean.y + spec.noise * rng.standard_normal(len(clean.y))
    for edit in spec.edits:
        if len(edit) == 2:
            x, y = np.append(x, edit[0]), np.append(y, edit[1])
        elif len(x) > MIN_POINTS and (removed := _removed(x, y, edit)) is not None:
            x, y = np.delete(x, removed), np.delete(y, removed)
    order = np.argsort(x)
    python = lines(
        f"rng = np.random.default_rng({spec.index})",
        clean.python,
        f"y = y + {spec.noise} * rng.standard_normal(len(y))" if spec.noise else None,
        f"# With the points that were clicked in or out:\n{_listed(x, y)}" if spec.edits else None,
        "x, y = np.sort(x), y[np.argsort(x)]",
    )
    noise_std = float(np.hypot(clean.noise_std, spec.noise))
    return Sample(x[order], y[order], noise_std, clean.kernel, python, clean.kernel_python)


def edits_after_click(spec: SignalSpec, x: float, y: float, is_on_a_point: bool) -> list[Edit]:
    """A click that the signal already holds, such as the second of two, changes nothing."""
    sample = build(spec)
    is_there = ((np.abs(sample.x - x) <= _SAME_X) & (np.abs(sample.y - y) <= _SAME_Y)).any()
    if is_there != is_on_a_point:
        return list(spec.edits)
    if is_on_a_point and len(sample.x) <= MIN_POINTS:
        raise InputError(f"The last {MIN_POINTS} points stay; add another before you remove one.")
    point = round(x, 4), round(y, 3)
    return [*spec.edits, (*point, 0) if is_on_a_point else point]


def address_in_explore(catalogue: Catalogue, x: Array, y: Array, **settings: Any) -> str:
    """The series' last points stay on the server, under a key like an upload's."""
    points = np.column_stack([x, y])[-MAX_POINTS:]
    key = catalogue.uploads.keep_once(Upload("points", json.dumps(points.tolist()).encode()))
    context = {"signal": OWN, "points": key, "n_context": len(points), "noise": 0}
    return "/?" + urlencode(settings | context)


def _parse(raw: Any) -> list[Edit]:
    try:
        edits = [tuple(map(float, edit.split(":")))[:3] for edit in raw.split("_") if edit]
    except (AttributeError, ValueError):
        return []
    return [edit for edit in edits if all(abs(v) < _MAX_VALUE for v in edit)][:_MAX_EDITS]


def spell(edits: tuple[Edit, ...] | list[Edit]) -> str:
    if len(edits) > _MAX_EDITS:
        raise InputError(f"A signal takes {_MAX_EDITS} clicks; undo some to make more.")
    return "_".join(":".join(f"{value:g}" for value in edit) for edit in edits)


@dataclass(frozen=True)
class Edits(Hidden):
    """`SignalSpec.edits`, with colons between an edit's numbers and underscores between edits."""

    def clean(self, raw: Any, settings: Settings) -> Any:
        return spell(_parse(raw))

    def argument(self, value: Any) -> Any:
        return tuple(_parse(value))
