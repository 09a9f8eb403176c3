"""The kernel paper's claims about its decoders. "Ours" is our training of its filter bank."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from workbench.core.statistics import bootstrap, mean_interval
from workbench.paper import decoder_results as results
from workbench.paper import printed
from workbench.paper.evaluation import theory
from workbench.paper.evaluation.comparison import (
    BLIND,
    DEEP_KERNEL,
    FILTERBANK,
    PFN,
    STREAM_FILTERBANK,
    TRUE,
    filterbank_name,
)
from workbench.paper.evaluation.suites import SMOOTH, describe
from workbench.paper.run import Run
from workbench.paper.tables import interval, number
from workbench.paper.verdicts import Claim, error_within, of_parts, verdict

_FIGURES = ["value", "low", "high"]
_MAX_OVER_THE_ORACLE = 1.15
_Interval = tuple[float, float, float]


def _theory(run: Run) -> Iterator[Claim]:
    single, n_tasks = filterbank_name("paper", 1), run.size(30, 2, 1)
    run.decoder(single)
    change = theory.rescaling_change(single, n_tasks, run.seed(8100))
    yield Claim(
        "Theorem 4.1: a normalised function says nothing of the kernel's scale",
        "Proved",
        f"Rescaling y changes the decoded shape by at most {number(max(change, 1e-6))}",
        "",
        verdict(change < 1e-4),
        n_tasks,
    )
    n_tasks = run.size(4000, 400, 40)
    ratio = mean_interval(theory.scale_estimates(n_tasks, run.seed(8200)))
    claim = "Proposition 4.2: the analytic scale is unbiased"
    judged = verdict(ratio[1] <= 1 <= ratio[2])
    yield Claim(claim, "Ratio 1", interval(ratio, ".2f"), "", judged, n_tasks)
    papers, own = (
        results.mean_errors(results.by_realisations(run, decoder), "wasserstein", "realisations")
        for decoder in (filterbank_name("paper", 16), results.own_decoder(run))
    )
    first, last = (tuple(papers[_FIGURES].iloc[index]) for index in (0, -1))
    yield Claim(
        "Figure 3: the Wasserstein distance falls as M grows",
        "Monotonic",
        f"{interval(first, '.2f')} Hz at M = 1, {interval(last, '.2f')} at "
        f"{papers['realisations'].iloc[-1]}",
        f"{results.own_label(run)}: {own['value'].iloc[0]:.2f} to {own['value'].iloc[-1]:.2f}",
        verdict(papers["value"].is_monotonic_decreasing, last[0] < first[0]),
        papers["n_tasks"].min(),
    )


def _listed(mse: pd.DataFrame, *methods: str) -> str:
    """Those of `methods` that ran on every task."""
    complete = mse.index[mse["n_tasks"] == mse["n_tasks"].max()]
    return ", ".join(f"{m} {number(mse['value'][m])}" for m in methods if m in complete)


def _mse_table(run: Run, name: str) -> Iterator[Claim]:
    table, lines = results.TABLES[name], results.table_lines(run, name)
    judged, noise_free = (
        results.mean_errors(lines, metric, "row", "method").set_index(["row", "method"])
        for metric in (table.metric, "mse")
    )
    for row in table.rows:
        assert row.paper_decoder
        mse, family = judged.xs(row.name), row.name.removesuffix(f" {SMOOTH}")
        others = TRUE, BLIND, STREAM_FILTERBANK, results.own_label(run)
        claimed = {FILTERBANK: ("decoder", row.paper_decoder, _listed(mse, *others))}
        if PFN in mse.index:
            claimed[PFN] = "PFN", printed.TABLE_1_PFN[family], _listed(mse, results.STREAM_MODEL)
        for method, (label, theirs, control) in claimed.items():
            harder = []
            if family != row.name:
                harder.append(f"sharp kernel {number(judged['value'][family, method])}")
            if table.metric != "mse":
                exact = _listed(noise_free.xs(row.name), TRUE)
                own = number(noise_free["value"][row.name, method])
                harder.append(f"noise-free {own}, {exact}")
            yield Claim(
                f"{name.replace('table-', 'Table ')}: {label}, {describe(row.name)}",
                f"MSE {number(theirs)}",
                interval(tuple(mse.loc[method, _FIGURES])),
                control.capitalize() if method == FILTERBANK else control,
                error_within(mse["value"][method], theirs),
                mse["n_tasks"][method],
                "; ".join(harder).capitalize(),
            )


def _mse_tables(run: Run) -> Iterator[Claim]:
    for name in results.TABLES:
        yield from _mse_table(run, name)


def _against_iterative(
    claim: str, lines: pd.DataFrame, keys: list[str], most: float
) -> Iterator[Claim]:
    """`most` is the largest ratio of MSEs at which the claim holds."""
    ratios, n_tasks = {}, 0
    for method in (FILTERBANK, STREAM_FILTERBANK, BLIND):
        for other in results.ITERATIVE:
            if len(logs := results.paired_ratio(lines, method, other, *keys)):
                ratios[method, other] = tuple(np.exp(mean_interval(logs.to_numpy())))
                n_tasks = len(logs)
    if ratios:
        yield Claim(
            claim,
            "Lower MSE" if most == 1 else "The same order",
            "Geometric mean ratio "
            + "; ".join(interval(ratios[FILTERBANK, o]) for o in results.ITERATIVE),
            ", ".join(
                f"{control} " + "; ".join(number(ratios[control, o][0]) for o in results.ITERATIVE)
                for control in (BLIND, STREAM_FILTERBANK)
            ).capitalize(),
            of_parts(*(ratios[FILTERBANK, other][0] <= most for other in results.ITERATIVE)),
            n_tasks,
        )


def _baselines(run: Run) -> Iterator[Claim]:
    beats = "the deep kernel; random features"
    lines = results.table_lines(run, "table-1").query("row != 'rbf'")
    yield from _against_iterative(
        f"Table 1: beyond RBF, the decoder beats {beats}", lines, ["row"], 1
    )
    both = pd.concat(
        results.by_context(run, prior).assign(prior=prior)
        for prior in ("spectral-mixture", "triangle")
    )
    claim = f"Figure 5: on mixtures and triangle waves, it is comparable with {beats}"
    yield from _against_iterative(claim, both, ["prior", "n_context"], 10)


def _speed(run: Run) -> Iterator[Claim]:
    timed = run.experiment("cookbook-time")
    seconds = timed.tables["times"].pivot(index="row", columns="method", values="seconds")
    speed_up = bootstrap(np.divide, *(seconds[m].to_numpy() for m in (DEEP_KERNEL, FILTERBANK)))
    yield Claim(
        "Figure 5: decoding is faster than fitting a deep kernel",
        "About 1,000×",
        f"{interval(speed_up)}×, one series at a time on a CPU",
        "Their Table 1 gives 340× to 540× for it",
        error_within(1 / speed_up[0], 1 / 1000),
        len(seconds) * timed.record["spec"]["n_slow_tasks"],
    )


def _over_the_oracle(lines: pd.DataFrame, metric: str, method: str) -> dict[int, _Interval]:
    """The ratio of mean errors at each context size."""
    mse = lines.pivot_table(metric, ["n_context", "task"], "method")
    return {
        size: bootstrap(np.divide, own[method].to_numpy(), own[TRUE].to_numpy())
        for size, own in mse.groupby("n_context")
    }


def _at_both_ends(ratios: dict[int, _Interval]) -> str:
    return " and ".join(f"{number(ratios[n][0])}× at {n}" for n in (min(ratios), max(ratios)))


def _context_growth(run: Run) -> Iterator[Claim]:
    noisy, clean = results.by_context_in_noise(run), results.by_context(run, "spectral-mixture")
    ratios = _over_the_oracle(noisy, "noisy_mse", FILTERBANK)
    harder = (_at_both_ends(_over_the_oracle(clean, m, FILTERBANK)) for m in ("noisy_mse", "mse"))
    yield Claim(
        "Figure 14: the gap to the oracle stays constant as the context grows",
        "1.10× to 1.15×",
        "; ".join(f"{interval(ratio)}× at {size}" for size, ratio in ratios.items())
        + f", against targets with noise {results.MORE_NOISE}",
        "; ".join(
            f"{method} {_at_both_ends(_over_the_oracle(noisy, 'noisy_mse', method))}"
            for method in (BLIND, STREAM_FILTERBANK, results.own_label(run))
        ).capitalize(),
        of_parts(*(low <= _MAX_OVER_THE_ORACLE for _, low, _ in ratios.values())),
        noisy["task"].nunique(),
        "Noise 0.01: {}; noise-free targets: {}".format(*harder),
    )


def decoder_claims(run: Run) -> Iterator[Claim]:
    for part in (_theory, _mse_tables, _baselines, _speed, _context_growth):
        yield from part(run)
