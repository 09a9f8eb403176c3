"""The kernel paper's decoder figures and tables, with our decoder beside the paper's."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.plotting.theme import axis, log_axis, text
from workbench.core.words import counted
from workbench.decoders import plots as figures
from workbench.decoders.filterbank import ACTIVE, N_BINS, PRECISION, RECALL, FilterBank
from workbench.kernels.exact import draw_exact, posterior
from workbench.kernels.families import Stationary
from workbench.paper import decoder_results as results
from workbench.paper.evaluation.comparison import (
    FILTERBANK,
    STREAM_FILTERBANK,
    TRUE,
    filterbank_name,
)
from workbench.paper.evaluation.peak_finding import peak_finding
from workbench.paper.evaluation.suites import PAPER_POINTS, describe
from workbench.paper.items import item
from workbench.paper.run import Run, shared
from workbench.paper.tables import Table, interval, number
from workbench.tasks import TaskSet
from workbench.tasks.priors.gaussian import random_mixture

_NOISE = 0.01
_PAPERS, _STREAMS = (filterbank_name(family, 16) for family in ("paper", "spectral"))
_PAPERS_SINGLE = filterbank_name("paper", 1)
_GRID = np.linspace(-1, 1, 200)
_FILTER_BANKS = {
    16: ("filterbank-spectral-multi", "filterbank-pooled-multi", "filterbank-paper-multi"),
    1: ("filterbank-spectral-single", "filterbank-paper-single"),
}
"""By the number of realisations."""


@shared
def _examples(run: Run, decoder: str, count: int) -> dict[str, tuple[Stationary, Stationary]]:
    """The first mixture of each size that the seed gives, and its decoding from `count` draws."""
    pairs: dict[str, tuple[Stationary, Stationary]] = {}
    for peaks in (1, 2, 3, 4):
        rng = np.random.default_rng([run.seed(8400), peaks])
        truth = random_mixture(rng, (peaks, peaks))
        y = draw_exact(truth, _GRID, rng, count) + rng.normal(0, _NOISE, (count, len(_GRID)))
        found = run.decoder(decoder).decode(_GRID, y).spectrum
        pairs[counted(peaks, "peak")] = truth, found
    return pairs


@item("figure-2", "The filter-bank decoder")
def figure_2(run: Run) -> go.Figure:
    """From the top down, with the sizes of the shipped decoder. N is the number of rows read."""
    decoder = run.decoder(_PAPERS)
    return figures.decoder_diagram(decoder.model.cfg.d_model, decoder.cfg.width, N_BINS)


@item("figure-3", "Spectral error against the number of realisations")
def figure_3(run: Run) -> go.Figure:
    """Mean Wasserstein distance between true and decoded spectra, with 95% intervals, for
    mixtures of 2 to 4 peaks of bandwidth σ."""
    panels, y = {}, axis("Wasserstein distance (Hz)", rangemode="tozero")
    decoders = {FILTERBANK: _PAPERS, STREAM_FILTERBANK: _STREAMS}
    decoders[results.own_label(run)] = results.own_decoder(run)
    for label, decoder in decoders.items():
        lines = results.by_realisations(run, decoder)
        table = results.mean_errors(lines, "wasserstein", "bandwidth", "realisations")
        drawn = figures.errors_figure(table, "realisations", "bandwidth", "realisations, M", y)
        panels[text(label)] = drawn
    grid = run.panels(panels, 3)
    return grid.update_yaxes(matches="y")


@item("figure-4", "Recovered spectral densities")
def figure_4(run: Run) -> go.Figure:
    """True and decoded densities from 16 realisations, for the first mixture drawn of each size.
    (a) The filter bank on dva-spectral and (b) the paper's on dva-paper, both at their calibrated
    thresholds. (c) Our decoder."""
    decoders = {STREAM_FILTERBANK: _STREAMS, FILTERBANK: _PAPERS}
    decoders[results.own_label(run)] = results.own_decoder(run)
    panels = {}
    for name, (truth, _) in _examples(run, _STREAMS, 16).items():
        for letter, (label, decoder) in zip("abc", decoders.items(), strict=True):
            _, found = _examples(run, decoder, 16)[name]
            drawn = figures.spectra_figure(truth, {label: found}, np.arange(0.2, 3.3, 0.01))
            panels[f"({letter}) {name}"] = drawn.update_yaxes(title_text="y² per Hz")
    return run.panels(panels, 3, height=150)


def _context_figure(
    lines: pd.DataFrame, left_out: tuple[str, ...], metric: str = "mse"
) -> go.Figure:
    shown = lines[~lines["method"].isin(left_out)]
    table = results.mean_errors(shown, metric, "method", "n_context")
    return figures.errors_figure(table, "n_context", "method", "context points", log_axis("MSE"))


@item("figure-5", "Decoded against optimised kernels")
def figure_5(run: Run) -> go.Figure:
    """Mean MSE with 95% intervals, on the tasks that the slow methods ran too; they stop at 100
    points. The blind kernel, a control, never sees the data."""
    panels = {}
    for prior, title in (("spectral-mixture", "Spectral mixtures"), ("triangle", "Triangle waves")):
        lines = results.by_context(run, prior)
        common = lines["task"] <= lines.groupby("method")["task"].max().min()
        panels[title] = _context_figure(lines[common], (TRUE,))
    return run.panels(panels, height=250)


@item("figure-12", "Kernels from 16 realisations")
def figure_12(run: Run) -> go.Figure:
    """True kernels and those of the paper's multi-realisation decoder, each at unit variance."""
    return figures.matrix_grid_figure(_examples(run, _PAPERS, 16), run.columns(4, 2))


@item("figure-13", "Kernels from one realisation")
def figure_13(run: Run) -> go.Figure:
    """True kernels and those of the paper's single-realisation decoder, each at unit variance."""
    return figures.matrix_grid_figure(_examples(run, _PAPERS_SINGLE, 1), run.columns(4, 2))


@item("figure-14", "Regression with a kernel from one realisation")
def figure_14(run: Run) -> go.Figure:
    """(a) GP means and 95% bands from 20 points, under the true kernel and the filter bank's.
    (b) Mean MSE on spectral mixtures as the context grows, with 95% intervals, at noise 0.1 and
    against noisy targets. (c) A harder variant: noise 0.01, against the noise-free function."""
    rng = np.random.default_rng(run.seed(8500))
    truth, x = random_mixture(rng, (2, 2)), np.sort(rng.uniform(-1, 1, 20))
    y = draw_exact(truth, x, rng)[0] + rng.normal(0, _NOISE, len(x))
    kernels = {TRUE: truth, FILTERBANK: run.decoder(_PAPERS_SINGLE).decode(x, y)}
    fits = {name: posterior(kernel, x, y, _GRID, _NOISE) for name, kernel in kernels.items()}
    clean, noisy = results.by_context(run, "spectral-mixture"), results.by_context_in_noise(run)
    panels = {
        "(a) One function": figures.fits_figure(x, y, _GRID, fits),
        "(b) Noisy targets": _context_figure(noisy, (), "noisy_mse"),
        "(c) Noise-free": _context_figure(clean, results.ITERATIVE),
    }
    return run.panels(panels, 3)


def sharp_kernels_table(data: pd.DataFrame) -> Table:
    """Table 1's harder rows, for the manual."""
    sharp = data[data["row"].isin([row.name for row in results.TABLES["table-1"].harder])]
    wide = sharp.pivot_table("mse", "row", "method", sort=False)
    wide["paper: decoder"] = sharp[sharp["method"] == FILTERBANK].set_index("row")["paper"]
    return _by_kernel(data, wide)


def _by_kernel(data: pd.DataFrame, wide: pd.DataFrame) -> Table:
    shown = wide.map(number).rename(index=describe).rename_axis("kernel", columns=None)
    return Table(data, shown.reset_index())


def _mse_table(run: Run, name: str) -> Table:
    table, lines = results.TABLES[name], results.table_lines(run, name)
    data = results.mean_errors(lines, table.metric, "row", "method")
    rows = {row.name: row for row in [*table.rows, *table.harder]}
    data["paper"] = [
        {TRUE: rows[row].paper_oracle, FILTERBANK: rows[row].paper_decoder}.get(method)
        for row, method in zip(data["row"], data["method"], strict=True)
    ]
    if table.metric != "mse":
        data["noise_free_mse"] = results.mean_errors(lines, "mse", "row", "method")["value"]
    wide = data.pivot_table("value", "row", "method", sort=False)
    wide["paper: oracle"] = [rows[row].paper_oracle for row in wide.index]
    wide["paper: decoder"] = [rows[row].paper_decoder for row in wide.index]
    return _by_kernel(data.rename(columns={"value": "mse"}), wide)


@item("table-1", "The kernel cookbook")
def table_1(run: Run) -> Table:
    """Mean MSE from one realisation of 100 points. The true kernel, the blind kernel and the
    filter bank are told the noise. The deep kernel and the random features are slow, and ran on
    the first few tasks only; the CSV has the intervals and the numbers of tasks. The last three
    rows, with sharp periodic kernels, are harder variants."""
    return _mse_table(run, "table-1")


@item("table-1-time", "The kernel cookbook: time")
def table_1_time(run: Run) -> Table:
    """Median CPU milliseconds to get a kernel and predict 50 points, on one core."""
    data = run.experiment("cookbook-time").tables["times"]
    return _by_kernel(data, 1000 * data.pivot_table("seconds", "row", "method", sort=False))


@item("table-2", "Additive kernels in 5 and 10 dimensions")
def table_2(run: Run) -> Table:
    """Mean MSE against noisy targets, from 16 realisations of 500 points, with each input sorted
    as in the paper. `spectral` is slow on several inputs, and ran on the first few tasks only."""
    return _mse_table(run, "table-2")


@item("table-6", "Kernels from 16 realisations, in and out of distribution")
def table_6(run: Run) -> Table:
    """Mean MSE against noisy targets on 20 new functions, with the kernel decoded from 16 others
    on the paper's fixed grid. The last row, with a sharp periodic kernel, is a harder variant."""
    return _mse_table(run, "table-6")


def peaks_table(data: pd.DataFrame) -> Table:
    shown = []
    keys = ["realisations", "method", "threshold"]
    for (count, method, threshold), rows in data.fillna("").groupby(keys, sort=False):
        scores = rows.set_index("score")[["value", "low", "high"]]
        shown.append(
            {
                "Realisations": count,
                "Method": method,
                "Threshold": threshold,
                "Recall, %": interval(tuple(100 * scores.loc[RECALL]), ".0f"),
                "Precision, %": number(100 * scores["value"][PRECISION], ".0f"),
                "Active bins per true peak": number(scores["value"][ACTIVE], ".1f"),
            }
        )
    return Table(data, pd.DataFrame(shown))


@item("filter-bank-peaks", "Peaks that the filter banks find")
def filter_bank_peaks(run: Run) -> Table:
    """Mixtures of 1 to 4 peaks on the paper's fixed grid. Recall is the share of true peaks within
    one bin of an active bin, with its 95% interval; precision is the converse."""
    tables = []
    for count, names in _FILTER_BANKS.items():
        decoders = [found for found in map(run.decoder, names) if isinstance(found, FilterBank)]
        tasks = TaskSet(
            prior="spectral-mixture",
            n_tasks=run.size(100, 10, 2),
            n_context=run.size(PAPER_POINTS, PAPER_POINTS, 24),
            realisations=count,
            draw="exact",
            seed=run.seed(8600),
        )
        tables.append(peak_finding(decoders, tasks, run.progress))
    return peaks_table(pd.concat(tables, ignore_index=True))
