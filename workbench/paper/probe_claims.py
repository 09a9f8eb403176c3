"""The kernel paper's claims about what H and V hold."""

from collections.abc import Iterator

import numpy as np

import probes
from workbench.core.arrays import Array
from workbench.core.statistics import mean_interval
from workbench.core.words import counted
from workbench.models.activations.collection import collect
from workbench.paper import printed
from workbench.paper.probe_items import (
    PAPER_MODEL,
    geometry_tasks,
    paper_mlp,
    phase,
    planes,
    pooling_sweep,
    pooling_tasks,
    probe_study,
    probed,
)
from workbench.paper.run import Run, shared
from workbench.paper.tables import interval, number
from workbench.paper.verdicts import Claim, at_least, at_most, of_parts, verdict
from workbench.probing.controls import MODEL, PERIODOGRAM
from workbench.probing.geometry.layouts import PHASE_FREQUENCIES
from workbench.probing.study import Reading

_GROUPS = 10


def _r2(score: probes.Score) -> str:
    return interval((score.r2, score.low, score.high), ".3f")


def _controls(run: Run, task: str) -> str:
    controls = probed(run, task, "h", "ridge").controls
    return "Ridge: " + ", ".join(f"{name} {number(s.r2, '.3f')}" for name, s in controls.items())


def _correlation(features: Array, frequencies: Array) -> tuple[float, float, float]:
    """Resampling would repeat signals at distance zero, so the interval is over disjoint groups."""
    groups = (np.array_split(values, _GROUPS) for values in (features, frequencies))
    return mean_interval(np.array(list(map(probes.distance_correlation, *groups))))


def _geometry(run: Run) -> Iterator[Claim]:
    model, tasks = run.model(PAPER_MODEL), geometry_tasks(run)
    found, twin = (
        collect(network, tasks, list("qkvh"), progress=run.progress)
        for network in (model, model.untrained_twin())
    )
    frequencies = found.labels["frequency"]
    for site, claim, theirs, rule in (
        ("h", "Figure 1: distances in H follow frequency", 0.86, at_least),
        ("v", "Figure 1: distances in V hardly do", 0.19, at_most),
        ("k", "Figure 6: K, which equals Q, holds nothing of the signal", 0.0, at_most),
    ):
        in_plane = _correlation(planes(run).points[site], frequencies)
        untrained = _correlation(probes.embed(twin[site], "tsne", tasks.seed), frequencies)
        yield Claim(
            claim,
            f"ρ {theirs}",
            f"{interval(in_plane, '.2f')} in the t-SNE plane",
            f"Untrained twin {number(untrained[0], '.2f')}",
            rule(in_plane[0], theirs),
            tasks.n_tasks,
            f"In the full space {interval(_correlation(found[site], frequencies), '.2f')}",
        )


def _phase(run: Run) -> Iterator[Claim]:
    """V and H are on different scales, so their raw variances say nothing about invariance."""
    v, h = phase(run)["v"], phase(run)["h"]
    yield Claim(
        "Figure 10: pooled V varies less with phase than H does",
        "Near zero; slight",
        f"Variance over phase, over that over frequency: {number(v.ratio)}; {number(h.ratio)}",
        f"Raw variance over phase {number(v.phase_variance)}; {number(h.phase_variance)}",
        verdict(v.ratio < h.ratio),
        len(PHASE_FREQUENCIES) * h.loops.shape[1],
    )


def _table_3(run: Run) -> Iterator[Claim]:
    for task, (title, theirs) in printed.TABLE_3.items():
        for site, paper in theirs.items():
            score = probed(run, task, site, "ridge").score
            yield Claim(
                f"Table 3: {title.lower()}, from {site.upper()}",
                f"R² {paper:.2f}",
                _r2(score),
                _controls(run, task) if site == "h" else "",
                (at_most if site == "v" else at_least)(score.r2, paper),
                len(score.truth),
            )


def _mlp_probes(run: Run) -> Iterator[Claim]:
    for task, name, harder_task in (
        ("frequency", "frequency", None),
        ("mixing-weight-fixed", "the mixing weight of 1 and 3 Hz", "mixing-weight"),
    ):
        for site, where, theirs in (("h", "Figure 7", "About 1"), ("h+v", "Figure 8", "Over 0.99")):
            score, harder = probed(run, task, site, "mlp").score, ""
            if harder_task:
                harder = f"Any two frequencies: {_r2(probed(run, harder_task, site, 'mlp').score)}"
            yield Claim(
                f"{where}: the MLP reads {name} from {site.upper()}",
                theirs,
                _r2(score),
                _controls(run, task),
                at_least(score.r2, 0.99),
                len(score.truth),
                harder,
            )
    mlp, ridge = (probed(run, "frequency", "v", probe).score for probe in ("mlp", "ridge"))
    yield Claim(
        "Figure 8: on V, the MLP reads frequency better than ridge",
        "Much better",
        f"{_r2(mlp)} against {_r2(ridge)}",
        "",
        verdict(mlp.low > ridge.high, mlp.r2 > ridge.r2),
        len(mlp.truth),
    )
    result = probed(run, "two-with-amplitudes", "h", "mlp")
    for letter, name, paper, rule in (
        ("f", "frequencies read well", 0.92, at_least),
        ("a", "amplitudes read badly", 0.14, at_most),
    ):
        rows = result.score.per_target[[target[0] == letter for target in result.targets]]
        ours = "; ".join(interval(tuple(row), ".2f") for row in rows)
        control = "Standardising y removes their common scale" if letter == "a" else ""
        judged, n_tasks = rule(rows[:, 0].mean(), paper), len(result.score.truth)
        yield Claim(f"Figure 11: {name}", f"R² {paper}", ours, control, judged, n_tasks)


@shared
def _from_raw_v(run: Run, task: str) -> probes.Score:
    """The paper does not say that it standardises features, and pooled V hardly varies."""
    study = probe_study(run, task, "mlp")
    features, probe = study.features(Reading(site="v")), paper_mlp(run, standardise=False)
    return probes.evaluate(features, study.labels, probe, study.split, study.tasks.seed)


def _table_4(run: Run) -> Iterator[Claim]:
    table = pooling_sweep(run).set_index(["source", "task", "pooling", "site"])
    figures = table[["r2", "r2_low", "r2_high"]].sort_index()
    n_tasks = len(probes.split_tasks(pooling_tasks(run)).test)
    for task, (count, row) in printed.TABLE_4.items():
        theirs = dict(zip(printed.TABLE_4_COLUMNS, row, strict=True))
        mean, attended = (tuple(figures.loc[MODEL, task, p, "h"]) for p in ("mean", "attention"))
        periodogram = figures.loc[PERIODOGRAM, task, "mean", "h"]["r2"]
        size = counted(count, "parameter")
        yield Claim(
            f"Table 4: {size}, from H by mean; by attention",
            f"R² {theirs['mean', 'h']:.3f}; {theirs['attention', 'h']:.3f}",
            f"{interval(mean, '.3f')}; {interval(attended, '.3f')}",
            f"Periodogram {number(periodogram, '.3f')}",
            at_least(min(mean[0] - theirs["mean", "h"], attended[0] - theirs["attention", "h"]), 0),
            n_tasks,
        )
        v = tuple(figures.loc[MODEL, task, "mean", "v"])
        control = ""
        if task in printed.TABLE_3:  # whose activations are at hand
            control = f"Without standardising V: {number(_from_raw_v(run, task).r2, '.2f')}"
        claim, judged = f"Table 4: {size}, from V", at_most(v[0], 0)
        yield Claim(claim, "R² 0", interval(v, ".2f"), control, judged, n_tasks)
    scores = table["r2"][MODEL].xs("h", level="site").unstack("pooling")
    gains = (100 * (scores["attention"] - scores["mean"]))[list(printed.TABLE_4)].iloc[[0, 2, 3]]
    yield Claim(
        "Figure 9: attention pooling gains more at 1, 4 and 6 parameters",
        "0.0, 3.8, 5.8 points",
        ", ".join(number(gain, ".1f") for gain in gains),
        "Compare the intervals above",
        of_parts(*(gains.diff().iloc[1:] > 0)),
        n_tasks,
    )


def probe_claims(run: Run) -> Iterator[Claim]:
    for part in (_geometry, _phase, _table_3, _mlp_probes, _table_4):
        yield from part(run)
