"""`discover` on real series with known periods, on pure noise, and at scale."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.signal import find_peaks, lfilter

from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.resources import in_fresh_process, timed
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.files import read_text
from workbench.core.statistics import NORMAL_95
from workbench.kernels.families import SpectralMixture
from workbench.paper.evaluation.baselines import GPYTORCH_STEPS, gpytorch_mixture
from workbench.reading.calendars.axis import Axis
from workbench.reading.calendars.civil import SECONDS_A_DAY
from workbench.reading.columns import Selection, read_file
from workbench.series.backtest import seasonal_naive
from workbench.series.pipeline import SOURCES, discover
from workbench.series.sampling import Sampling
from workbench.series.wording import DAYS_IN

_TOLERANCE = 0.03
_DAYS_IN = {**DAYS_IN, "seconds": 1 / SECONDS_A_DAY}
_SHARE_TO_FIND = {"discover": 25 / 27, "decoder alone": 24 / 27}
_N_PEAKS = 5
_MAX_FOR_GPYTORCH = 1000
_SCALING = """
import time, pathlib, numpy as np, workbench
from workbench.reading.columns import Selection, read_file
workbench.discover(np.arange(99), np.sin(np.arange(99)))
start = time.perf_counter()
data = read_file(pathlib.Path({path!r}), Selection())[0]
found = workbench.discover(data.x, data.y)
found.forecast(100)
result["seconds"] = time.perf_counter() - start
result["found"] = sum(any(abs(p.period / t - 1) < 0.01 for p in found.periods) for t in (24, 168))
"""


@dataclass(frozen=True)
class Known:
    name: str
    x: Array
    y: Array
    periods: list[float]
    axis: Axis
    unit: str

    @property
    def is_daily_or_faster(self) -> bool:
        """Of a series with a known period. A random sample of daily rows counts."""
        step = np.quantile(np.diff(self.x), 0.1) * _DAYS_IN.get(self.unit, np.inf)
        return bool(self.periods) and step < 1.1


def known_series(settings: Settings) -> list[Known]:
    if settings.data is None:
        raise InputError("This part needs --data DIR, a folder of series with an index.json.")
    index = settings.data / "index.json"
    try:
        entries = [e for e in json.loads(read_text(index)) if e["x_unit"]]
        listed = [(e["name"], e["file"], [*map(float, e["known_periods"])], e) for e in entries]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{index} must list name, file, x_unit and known_periods: {error!r}."
        ) from None
    found = []
    for name, file, periods, entry in listed:
        data = read_file(settings.data / file, Selection())[0]
        order = np.argsort(data.x, kind="stable")
        found.append(Known(name, data.x[order], data.y[order], periods, data.axis, entry["x_unit"]))
    return found


def _window(x: Array) -> Array:
    return 2 * (x - x[0]) / np.ptp(x) - 1


def _periodogram_peaks(x: Array, y: Array) -> tuple[Array, Array]:
    """The highest Lomb-Scargle peaks after a linear detrend: cycles per span, and their power."""
    from astropy.timeseries import LombScargle

    t = _window(x) / 2
    frequencies = np.arange(1, Sampling.of(np.unique(t)).top, 0.1)
    power = LombScargle(t, y - np.polyval(np.polyfit(t, y, 1), t)).power(frequencies)
    peaks = find_peaks(np.nan_to_num(power))[0]
    top = peaks[np.argsort(-power[peaks])[:_N_PEAKS]]
    return frequencies[top], power[top]


def _gpytorch(x: Array, y: Array, x_new: Array, steps: int) -> tuple[Array, Array]:
    """The forecast and the periods of a mixture started at the peaks, plus one for the trend."""
    cycles, power = _periodogram_peaks(x, y)
    weights, hertz = np.append(power.clip(0.01), 1.0), np.append(cycles / 2, 0.01)
    start = SpectralMixture(weights, hertz, np.append(np.full(len(cycles), 0.05), 0.15))
    rows = np.sort(np.random.default_rng(0).permutation(len(x))[:_MAX_FOR_GPYTORCH])
    points, centred = _window(x)[rows], (y - y.mean())[rows]
    fitted = gpytorch_mixture(points, centred[None], start, steps)
    assert isinstance(fitted.kernel, SpectralMixture)
    mean = fitted(points, centred, 2 * (x_new - x[0]) / np.ptp(x) - 1).mean + y.mean()
    return mean, np.ptp(x) / 2 / fitted.kernel.frequencies[:-1]


def _hits(known: list[float], found: Array) -> int:
    return sum(bool((np.abs(found / period - 1) <= _TOLERANCE).any()) for period in known)


def _unlisted(known: list[float], found: Array) -> int:
    """Reported periods that are neither known nor a harmonic of a known one."""
    ratios = np.array(known)[:, None] / found
    is_listed = (ratios > 0.5) & (np.abs(ratios / np.rint(ratios).clip(1) - 1) <= _TOLERANCE)
    return int((~is_listed.any(0)).sum())


def periods(settings: Settings) -> Iterator[Measurement]:
    series, rows = known_series(settings), []
    discover(series[0].x, series[0].y)  # loads the decoder
    for number, known in enumerate(series):
        settings.progress(known.name, number, len(series))
        found = {
            "Lomb-Scargle, five peaks": np.ptp(known.x) / _periodogram_peaks(known.x, known.y)[0]
        }
        for label, sources in (
            ("decoder alone", SOURCES[:1]),
            ("periodogram alone", SOURCES[1:]),
            ("discover", SOURCES),
        ):
            result, seconds = timed(discover, known.x, known.y, sources=sources)
            found[label] = np.array([peak.period for peak in result.periods])
        rows += [
            (m, _hits(known.periods, f), _unlisted(known.periods, f), seconds)
            for m, f in found.items()
        ]
        if known.periods:
            label = f"{known.name}: found of {len(known.periods)} known"
            yield measured(label, _hits(known.periods, found["discover"]), "periods")
        else:
            yield measured(
                f"{known.name}: reported, none known", len(found["discover"]), "periods", at_most=0
            )
    table = pd.DataFrame(rows, columns=["method", "hits", "unlisted", "seconds"])
    total = sum(len(known.periods) for known in series)
    for method, sums in table.groupby("method", sort=False).sum().iterrows():
        target = round(total * _SHARE_TO_FIND[method]) if method in _SHARE_TO_FIND else None
        yield measured(
            f"{method}: found of {total} known", sums["hits"], "periods", at_least=target
        )
        yield measured(f"{method}: reported but not listed", sums["unlisted"], "periods")
    yield measured("discover: median time for a series", table["seconds"].median(), "s")
    yield measured("discover: longest time for a series", table["seconds"].max(), "s")


def null_series(index: int, seed: int = 5000) -> Array:
    """White noise, AR(1) or a random walk, of 50 to 1,000 points."""
    rng = np.random.default_rng([seed, index])
    n = round(np.exp(rng.uniform(np.log(50), np.log(1000))))
    memory = (0.0, rng.uniform(0.3, 0.95), 1.0)[index % 3]
    return lfilter([1], [1, -memory], rng.standard_normal(n + 100))[100:]


def false_alarms(settings: Settings) -> Iterator[Measurement]:
    from astropy.timeseries import LombScargle

    count, ours, theirs = settings.size(200, 3), [], []
    for index in range(count):
        settings.progress("series with no period", index, count)
        y = null_series(index)
        x = np.arange(len(y), dtype=float)
        ours.append(bool(discover(x, y).periods))
        periodogram = LombScargle(x, y)
        band = {"minimum_frequency": 1.5 / len(y), "maximum_frequency": 0.49}
        highest = periodogram.autopower(**band)[1].max()
        theirs.append(periodogram.false_alarm_probability(highest, **band) < 0.05)
    yield measured(f"discover: false alarms in {count} series", 100 * np.mean(ours), "%", at_most=3)
    yield measured("Lomb-Scargle at its 5% level: false alarms", 100 * np.mean(theirs), "%")


def _seasonal_naive(known: Known, cut: int) -> Array:
    """Repeat the last cycle of the longest known period seen twice; with none, the last value."""
    x, y = known.x[:cut], known.y[:cut]
    period = max((p for p in known.periods if 2 * p < np.ptp(x)), default=None)
    return seasonal_naive(x, y, known.x[cut:], period)


def forecasts(settings: Settings) -> Iterator[Measurement]:
    series, rows = [s for s in known_series(settings) if len(s.x) <= _MAX_FOR_GPYTORCH], []
    discover(series[0].x, series[0].y)
    for number, known in enumerate(series):
        settings.progress(known.name, number, len(series))
        cut = round(0.9 * len(known.x))
        x, y, x_new = known.x[:cut], known.y[:cut], known.x[cut:]
        ours, our_time = timed(lambda: discover(x, y).predict(x_new))  # noqa: B023
        (theirs, fitted), their_time = timed(
            _gpytorch, x, y, x_new, settings.size(GPYTORCH_STEPS, 3)
        )
        means = (ours.mean, theirs, _seasonal_naive(known, cut))
        errors = [np.sqrt(np.mean((mean - known.y[cut:]) ** 2)) / y.std() for mean in means]
        covered = np.mean(np.abs(ours.mean - known.y[cut:]) < NORMAL_95 * ours.std)
        rows.append((*errors, our_time, their_time, covered, _hits(known.periods, fitted)))
        for method, error in zip(("discover", "GPyTorch", "seasonal naive"), errors, strict=True):
            yield measured(f"{known.name}: RMSE of {method}", error, "sd of y")
    ours, theirs, naive, our_time, their_time, covered, hits = np.array(rows).T
    for method, errors in (("discover", ours), ("GPyTorch", theirs), ("seasonal naive", naive)):
        yield measured(f"median RMSE of {method}", np.median(errors), "sd of y")
    for method, errors, most in (("GPyTorch", theirs, 0.9), ("seasonal naive", naive, 1.0)):
        yield measured(
            f"median RMSE, over that of {method}",
            np.median(ours) / np.median(errors),
            "×",
            at_most=most,
        )
        yield measured(
            f"median ratio of RMSE to {method}", np.median(ours / errors), "×", at_most=most
        )
    yield measured("discover: mean coverage of 95% forecast intervals", 100 * covered.mean(), "%")
    yield measured(
        f"GPyTorch: found of {sum(len(s.periods) for s in series)} known", hits.sum(), "periods"
    )
    yield measured("discover: total time", our_time.sum(), "s")
    yield measured("GPyTorch: total time", their_time.sum(), "s")
    yield measured(
        "speed-up over GPyTorch, in total", their_time.sum() / our_time.sum(), "×", at_least=20
    )
    yield measured(
        "speed-up over GPyTorch, median", np.median(their_time / our_time), "×", at_least=20
    )


def scaling(settings: Settings) -> Iterator[Measurement]:
    """From a CSV of hourly values with a daily and a weekly cycle, a random walk and noise."""
    sizes = (1000, 3000) if settings.quick else (10_000, 100_000, 1_000_000)
    runs: list[dict[str, float]] = []
    for n in sizes:
        settings.progress(f"{n:,} rows", len(runs), len(sizes))
        x, rng = np.arange(n), np.random.default_rng(n)
        y = np.sin(2 * np.pi * x / 24) + 0.5 * np.sin(2 * np.pi * x / 168) + rng.normal(0, 0.5, n)
        with TemporaryDirectory() as folder:
            path = Path(folder) / "series.csv"
            pd.DataFrame({"x": x, "y": (y + rng.normal(0, 0.01, n).cumsum()).round(4)}).to_csv(
                path, index=False
            )
            runs.append(in_fresh_process(_SCALING.format(path=str(path))))
        yield measured(f"{n:,} rows: time", runs[-1]["seconds"], "s")
        yield measured(f"{n:,} rows: peak memory", runs[-1]["peak_bytes"] / 1e9, "GB", at_most=2)
        yield measured(f"{n:,} rows: found of 2 planted", runs[-1]["found"], "periods", at_least=2)
    exponent = np.log(runs[-1]["seconds"] / runs[-2]["seconds"]) / np.log(sizes[-1] / sizes[-2])
    yield measured("exponent of time in rows, over the last step", exponent, at_most=1.15)


PARTS = {
    "periods": periods,
    "false-alarms": false_alarms,
    "forecasts": forecasts,
    "scaling": scaling,
}
