"""The kernel paper's claims about its decoders. "Ours" is our training of its filter bank."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from workbench.decoders.evaluation import theory
from workbench.decoders.evaluation.comparison import BLIND, DEEP_KERNEL, FILTERBANK, PFN, TRUE
from workbench.decoders.evaluation.suites import describe
from workbench.paper import decoder_results as results
from workbench.paper import printed
from workbench.paper.run import Run
from workbench.paper.tables import interval, number
from workbench.paper.verdicts import Claim, error_within, of_parts, verdict
from workbench.support.records import read_results
from workbench.support.statistics import bootstrap, mean_interval

_FIGURES = ["value", "low", "high"]


def _theory(run: Run) -> Iterator[Claim]:
    run.decoder("filterbank-single")
    change = theory.rescaling_change("filterbank-single", run.size(10, 2, 1), run.seed(8100))
    yield Claim(
        "Theorem 4.1: a normalised function says nothing of the kernel's scale",
        "Proved",
        f"Rescaling y changes the decoded shape by at most {number(max(change, 1e-6))}",
        "",
        verdict(change < 1e-4),
    )
    ratio = mean_interval(theory.scale_estimates(run.size(4000, 400, 40), run.seed(8200)))
    claim = "Proposition 4.2: the analytic scale is unbiased"
    yield Claim(claim, "Ratio 1", interval(ratio, ".2f"), "", verdict(ratio[1] <= 1 <= ratio[2]))
    papers, own = (
        results.mean_errors(results.by_realisations(run, decoder), "wasserstein", "realisations")
        for decoder in ("filterbank-multi", results.own_decoder(run))
    )
    first, last = (tuple(papers[_FIGURES].iloc[index]) for index in (0, -1))
    yield Claim(
        "Figure 3: the Wasserstein distance falls as M grows",
        "Monotonic",
        f"{interval(first, '.2f')} Hz at M = 1, {interval(last, '.2f')} at "
        f"{papers['realisations'].iloc[-1]}",
        f"{results.own_label(run)}: {own['value'].iloc[0]:.2f} to {own['value'].iloc[-1]:.2f}",
        verdict(papers["value"].is_monotonic_decreasing, last[0] < first[0]),
    )


def _mse_tables(run: Run) -> Iterator[Claim]:
    for name, (rows, _, _) in results.TABLES.items():
        table = results.mean_errors(results.table_lines(run, name), "mse", "row", "method")
        title = name.replace("table-", "Table ")
        for row in rows:
            assert row.paper_decoder
            mse = table[table["row"] == row.name].set_index("method")[_FIGURES]
            others = [
                method for method in (TRUE, BLIND, results.own_label(run)) if method in mse.index
            ]
            control = ", ".join(f"{method} {number(mse['value'][method])}" for method in others)
            judged = {FILTERBANK: ("decoder", row.paper_decoder, control.capitalize())}
            if PFN in mse.index:
                judged[PFN] = ("PFN", printed.TABLE_1_PFN[row.name], "")
            for method, (label, theirs, beside) in judged.items():
                yield Claim(
                    f"{title}: {label}, {describe(row.name)}",
                    f"MSE {number(theirs)}",
                    interval(tuple(mse.loc[method])),
                    beside,
                    error_within(mse["value"][method], theirs),
                )


def _against_iterative(claim: str, lines: pd.DataFrame, key: str, most: float) -> Iterator[Claim]:
    """`most` is the largest ratio of MSEs at which the claim holds."""
    ratios = {}
    for method in (FILTERBANK, BLIND):
        for other in results.ITERATIVE:
            if len(logs := results.paired_ratio(lines, method, other, key)):
                ratios[method, other] = tuple(np.exp(mean_interval(logs.to_numpy())))
    if ratios:
        yield Claim(
            claim,
            "Lower MSE" if most == 1 else "The same order",
            "Geometric mean ratio "
            + "; ".join(interval(ratios[FILTERBANK, o]) for o in results.ITERATIVE),
            "Blind kernel " + "; ".join(number(ratios[BLIND, o][0]) for o in results.ITERATIVE),
            of_parts(*(ratios[FILTERBANK, other][0] <= most for other in results.ITERATIVE)),
        )


def _baselines(run: Run) -> Iterator[Claim]:
    beats = "the deep kernel; random features"
    lines = results.table_lines(run, "table-1").query("row != 'rbf'")
    yield from _against_iterative(
        f"Table 1: beyond RBF, the decoder beats {beats}", lines, "row", 1
    )
    for prior, where in (
        ("spectral-mixture", "in distribution"),
        ("triangle", "on triangle waves"),
    ):
        claim = f"Figure 5: {where}, it is comparable with {beats}"
        yield from _against_iterative(claim, results.by_context(run, prior), "n_context", 10)
    times = read_results(run.experiment("cookbook-time")).tables["times"]
    seconds = times.pivot(index="row", columns="method", values="seconds")
    speed_up = bootstrap(np.divide, *(seconds[m].to_numpy() for m in (DEEP_KERNEL, FILTERBANK)))
    yield Claim(
        "Figure 5: decoding is faster than fitting a deep kernel",
        "About 1,000×",
        f"{interval(speed_up)}×, one series at a time on a CPU",
        "Their Table 1 gives 340× to 540× for it",
        error_within(1 / speed_up[0], 1 / 1000),
    )
    mse = results.by_context(run, "spectral-mixture").pivot_table(
        "mse", ["n_context", "task"], "method"
    )
    ratios = {
        size: bootstrap(np.divide, own[FILTERBANK].to_numpy(), own[TRUE].to_numpy())
        for size, own in mse.groupby("n_context")
    }
    yield Claim(
        "Figure 14: the gap to the oracle stays constant as the context grows",
        "1.10× to 1.15×",
        "; ".join(f"{interval(ratios[size])}× at {size}" for size in (min(ratios), max(ratios))),
        "",
        error_within(max(ratio[0] for ratio in ratios.values()), 1.15),
    )


def decoder_claims(run: Run) -> Iterator[Claim]:
    for part in (_theory, _mse_tables, _baselines):
        yield from part(run)
