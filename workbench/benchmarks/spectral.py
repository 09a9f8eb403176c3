"""Does a PFN infer its kernel, and can the kernel be edited? Parts of `bench models`."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd

from workbench.benchmarks import Measurement, Settings, measured
from workbench.core.arrays import Array
from workbench.core.statistics import NORMAL_95, mean_interval
from workbench.decoders.base import Decoder
from workbench.decoders.loading import load_decoder
from workbench.interventions.bands import read_stream
from workbench.kernels.exact import Prediction, draw_exact, posterior
from workbench.kernels.families import Rng
from workbench.models.checkpoints import load, shipped
from workbench.paper.evaluation import suites
from workbench.paper.evaluation.comparison import (
    BLIND,
    TRUE,
    compare,
    gap_closed,
    only,
    own_prediction,
)
from workbench.tasks import TaskSet
from workbench.tasks.priors.gaussian import random_mixture

FLAGSHIP = "dva-spectral"
_GAP_TARGETS = {"forecast": (92, 83, 48), "sparse": (65, 40, 0)}
_COVERAGE_TARGET = (92, 97)
_HALF_BAND_HZ = 0.5
_EMPTY_BAND_HZ = (4.0, 5.0)
_FORECAST_X = np.linspace(1, 2, 50)
X_LAWS: dict[str, Callable[[Rng, int], Array]] = {
    "uniform": lambda rng, n: rng.random(n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "clumped": lambda rng, n: np.where(
        rng.random(n) < 0.5, rng.normal(rng.random(), 0.01, n), rng.random(n)
    ),
    "clustered": lambda rng, n: rng.integers(7, size=n) + 0.4 * rng.random(n),
    "tied": lambda rng, n: rng.integers(12, size=n).astype(float),
}
"""Lognormal; half in one clump; seven observing seasons; twelve distinct values."""
Predict = Callable[[Array, Array, Array], Prediction]
_MAX_EXCESS_NLL = 0.35
_N_CROWDED, _N_QUERY, _NOISE_STD = 100, 50, 0.1
_QUERY_PLACES = {"near the data": slice(_N_QUERY), "anywhere": slice(_N_QUERY, None)}


def inference(settings: Settings) -> Iterator[Measurement]:
    """The PFN's own prediction, between the blind kernel's and the true one's."""
    snapshots = [name for name in shipped("model") if name.startswith(f"{FLAGSHIP}@")]
    names = [FLAGSHIP, f"{FLAGSHIP}-fixed", "dva", *snapshots]
    methods = only([TRUE, BLIND]) | {name: own_prediction(load(name)) for name in names}
    for test, rows in (("forecast", suites.forecast_test()), ("sparse", suites.sparse_test())):
        for row, least in zip(rows, _GAP_TARGETS[test], strict=True):
            lines = compare(row, settings.size(300, 2), 0, methods, settings.progress)
            nll = lines.pivot(index="task", columns="method", values="nll")
            for name in names:
                target = least if name == FLAGSHIP else None
                label = f"{test}, {row.name}: {name}, NLL gap closed"
                yield measured(label, gap_closed(nll, name), "%", target)
            covered = 100 * lines.loc[lines["method"] == FLAGSHIP, "coverage"].to_numpy()
            label = f"{test}, {row.name}: {FLAGSHIP}, 95% coverage"
            yield measured(label, mean_interval(covered), "%", *_COVERAGE_TARGET)


def long_contexts(settings: Settings) -> Iterator[Measurement]:
    """1 to 4 peaks and noise 0.1, with queries inside the context and beyond it."""
    model = load(FLAGSHIP)
    for n_context in (256, 1000, 4000):
        for place, beyond in (("inside", 0.0), ("forecast", 1.0)):
            tasks = TaskSet(
                prior="spectral-mixture",
                options={"noise": (0.1, 0.1)},
                n_tasks=settings.size(300, 2),
                n_context=n_context,
                n_query=50,
                spacing="random",
                beyond=beyond,
                batch_size=2,
                seed=9100,
            )
            covered, nll = [], []
            for batch in tasks.batches():
                found = model.predict(batch.x, batch.y, batch.x_query)
                is_covered = np.abs(found.mean - batch.y_query) < NORMAL_95 * found.std
                covered += list(100 * is_covered.mean(1))
                nll += list(found.nll(batch.y_query).mean(1))
            label = f"{n_context} points, {place}"
            coverage = mean_interval(np.array(covered))
            yield measured(f"{label}: 95% coverage", coverage, "%", *_COVERAGE_TARGET)
            yield measured(f"{label}: NLL", mean_interval(np.array(nll)), "nats")


def _crowded_nll(law: str, methods: Mapping[str, Predict], n_tasks: int) -> pd.DataFrame:
    """A row for each task of two peaks and each place of its queries; a column for each method."""
    rng = np.random.default_rng([9300, list(X_LAWS).index(law)])
    lines = []
    for _ in range(n_tasks):
        drawn = X_LAWS[law](rng, _N_CROWDED + _N_QUERY)
        seen = drawn[:_N_CROWDED]
        scaled = (2 * (drawn - seen.min()) / np.ptp(seen) - 1).clip(-1, 1)
        points = np.append(scaled, rng.uniform(-1, 1, _N_QUERY))
        kernel = random_mixture(rng, (2, 2))
        values = draw_exact(kernel, points, rng)[0] + rng.normal(0, _NOISE_STD, len(points))
        (x, x_query), (y, y_query) = (np.split(part, [_N_CROWDED]) for part in (points, values))
        found = {"true GP": posterior(kernel, x, y, x_query, _NOISE_STD)}
        found |= {name: predict(x, y, x_query) for name, predict in methods.items()}
        for place, rows in _QUERY_PLACES.items():
            nll = {name: one.nll(y_query)[rows].mean() for name, one in found.items()}
            lines.append({"place": place, **nll})
    return pd.DataFrame(lines)


def _percentiles(
    methods: Mapping[str, Predict], n_tasks: int, settings: Settings
) -> Iterator[tuple[str, str, str, pd.Series]]:
    """A law of x, a place of the queries, a percentile, and each method's NLL at it."""
    for done, law in enumerate(X_LAWS):
        settings.progress(f"{law} x", done, len(X_LAWS))
        for place, tasks in _crowded_nll(law, methods, n_tasks).groupby("place", sort=False):
            for level, share in (("median", 0.5), ("90th percentile", 0.9)):
                yield law, str(place), level, tasks.drop(columns="place").quantile(share)


def crowded_x(settings: Settings) -> Iterator[Measurement]:
    """The PFNs' own predictions, for each way in which x may crowd."""
    methods = {name: load(name).predict for name in ("dva", FLAGSHIP)}
    for law, place, level, nll in _percentiles(methods, settings.size(200, 2), settings):
        most = nll["dva"]
        if level != "median" and law != "tied":
            most = min(most, nll["true GP"] + _MAX_EXCESS_NLL)
        for name, value in nll.items():
            label = f"{law} x, queries {place}, {level} NLL: {name}"
            yield measured(label, value, "nats", at_most=most if name == FLAGSHIP else None)


def _by_decoded_kernel(decoder: Decoder, x: Array, y: Array, x_query: Array) -> Prediction:
    return decoder.decode(x, y).predict(x, y, x_query)


def crowded_decoding(settings: Settings) -> Iterator[Measurement]:
    """The same tasks, predicted by a GP with each decoder's kernel."""
    methods = {
        name: partial(_by_decoded_kernel, load_decoder(name).ignoring_fast_cycles())
        for name in ("spectral", "density")
    }
    for law, place, level, nll in _percentiles(methods, settings.size(60, 2), settings):
        for name, value in nll.items():
            yield measured(f"{law} x, queries {place}, {level} NLL: {name}", value, "nats")


def amplitudes_in(forecast: Array, x: Array, frequencies: Array) -> Array:
    """Of each tone, by least squares beside a constant."""
    angles = 2 * np.pi * x[:, None] * frequencies
    design = np.column_stack([np.cos(angles), np.sin(angles), np.ones(len(x))])
    cos, sin = np.linalg.lstsq(design, forecast)[0][:-1].reshape(2, -1)
    return np.hypot(cos, sin)


def band_edits(settings: Settings) -> Iterator[Measurement]:
    """Two unit tones in 0.8–3 Hz, at least 1 Hz apart; the second is the one to remove."""
    model, rng = load(FLAGSHIP), np.random.default_rng(9200)
    found: dict[str, list[Array]] = {}
    for _ in range(settings.size(300, 2)):
        low = rng.uniform(0.8, 2.0)
        tones = rng.permutation([low, rng.uniform(low + 1, 3.0)])
        x = rng.uniform(-1, 1, 100)
        waves = np.sin(2 * np.pi * tones[:, None] * x + rng.uniform(0, 2 * np.pi, (2, 1)))
        noise = rng.normal(0, 0.05, len(x))
        y = waves.sum(0) + noise
        stream = read_stream(model, x, y)
        donor = np.sin(2 * np.pi * tones[0] * x + rng.uniform(0, 2 * np.pi)) + noise
        band = tones[1] - _HALF_BAND_HZ, tones[1] + _HALF_BAND_HZ
        muted = stream.mute(*band)
        edits = {
            "no edit": [],
            "its band muted": muted.hooks(),
            "its band muted, values left free": muted.donor_hooks(),
            "its band doubled": stream.boost(*band, factor=2).hooks(),
            "an empty band muted": stream.mute(*_EMPTY_BAND_HZ).hooks(),
            "the stream of a task without it": read_stream(model, x, donor).donor_hooks(),
        }
        for edit, hooks in edits.items():
            with model.hooks(list(hooks)):
                forecast = model.predict(x, y, _FORECAST_X).mean
            found.setdefault(edit, []).append(amplitudes_in(forecast, _FORECAST_X, tones))
    for edit, amplitudes in found.items():
        kept, removed = np.transpose(amplitudes)
        least, most = (0.9, 0.1) if edit == "its band muted" else (None, None)
        yield measured(f"{edit}: the tone's amplitude", mean_interval(removed), at_most=most)
        yield measured(f"{edit}: the other tone's amplitude", mean_interval(kept), at_least=least)
        miss = float(np.sqrt(np.mean((kept - 1) ** 2)))
        yield measured(f"{edit}: the other tone's amplitude, RMS distance from 1", miss)
