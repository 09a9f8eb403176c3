"""The kernel paper's claims about what H and V hold."""

from collections.abc import Iterator

import numpy as np

import probes
from workbench.activations.collection import collect
from workbench.models.hooked import Hooked
from workbench.paper import printed
from workbench.paper.probe_items import (
    PAPER_MODEL,
    geometry_tasks,
    phase,
    pooling_sweep,
    probed,
)
from workbench.paper.run import Run
from workbench.paper.tables import interval, number
from workbench.paper.verdicts import Claim, at_least, at_most, of_parts, verdict
from workbench.probing.study import MODEL, PERIODOGRAM
from workbench.support.statistics import mean_interval

_GROUPS = 10


def _r2(score: probes.Score) -> str:
    return interval((score.r2, score.low, score.high), ".3f")


def _controls(run: Run, task: str) -> str:
    controls = probed(run, task, "h", "ridge").controls
    return "Ridge: " + ", ".join(f"{name} {number(s.r2, '.3f')}" for name, s in controls.items())


def _correlation(run: Run, model: Hooked, site: str) -> tuple[float, float, float]:
    """Resampling would repeat signals at distance zero, so the interval is over disjoint groups."""
    found = collect(model, geometry_tasks(run), list("qkvh"), progress=run.progress)
    groups = (np.array_split(v, _GROUPS) for v in (found[site], found.labels["frequency"]))
    return mean_interval(np.array(list(map(probes.distance_correlation, *groups))))


def _geometry(run: Run) -> Iterator[Claim]:
    model = run.model(PAPER_MODEL)
    for site, claim, theirs, rule in (
        ("h", "Figure 1: distances in H follow frequency", 0.86, at_least),
        ("v", "Figure 1: distances in V hardly do", 0.19, at_most),
        ("k", "Figure 6: K, which equals Q, holds nothing of the signal", 0.0, at_most),
    ):
        ours, twin = (_correlation(run, m, site) for m in (model, model.untrained_twin()))
        control = f"Untrained twin {number(twin[0], '.2f')}"
        yield Claim(claim, f"ρ {theirs}", interval(ours, ".2f"), control, rule(ours[0], theirs))
    v, h = phase(run)["v"], phase(run)["h"]
    yield Claim(
        "Figure 10: pooled V varies less with phase than H does",
        "Near zero; slight",
        f"Variance {number(v.phase_variance)}; {number(h.phase_variance)}, on a fixed grid",
        f"Over their variance with frequency: {number(v.ratio)}; {number(h.ratio)}",
        verdict(v.phase_variance < h.phase_variance),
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
            )


def _mlp_probes(run: Run) -> Iterator[Claim]:
    for task, name in (("frequency", "frequency"), ("mixing-weight", "the mixing weight")):
        for site, where, theirs in (("h", "Figure 7", "About 1"), ("h+v", "Figure 8", "Over 0.99")):
            score = probed(run, task, site, "mlp").score
            claim = f"{where}: the MLP reads {name} from {site.upper()}"
            yield Claim(claim, theirs, _r2(score), _controls(run, task), at_least(score.r2, 0.99))
    mlp, ridge = (probed(run, "frequency", "v", probe).score for probe in ("mlp", "ridge"))
    yield Claim(
        "Figure 8: on V, the MLP reads frequency better than ridge",
        "Much better",
        f"{_r2(mlp)} against {_r2(ridge)}",
        "",
        verdict(mlp.low > ridge.high, mlp.r2 > ridge.r2),
    )
    result = probed(run, "two-with-amplitudes", "h", "mlp")
    for letter, name, paper, rule in (
        ("f", "frequencies read well", 0.92, at_least),
        ("a", "amplitudes read badly", 0.14, at_most),
    ):
        rows = result.score.per_target[[target[0] == letter for target in result.targets]]
        ours = "; ".join(interval(tuple(row), ".2f") for row in rows)
        control = "Standardising y removes their common scale" * (letter == "a")
        yield Claim(
            f"Figure 11: {name}", f"R² {paper}", ours, control, rule(rows[:, 0].mean(), paper)
        )


def _table_4(run: Run) -> Iterator[Claim]:
    table = pooling_sweep(run).set_index(["source", "task", "pooling", "site"])
    figures = table[["r2", "r2_low", "r2_high"]].sort_index()
    for task, (count, row) in printed.TABLE_4.items():
        theirs = dict(zip(printed.TABLE_4_COLUMNS, row, strict=True))
        mean, attended = (tuple(figures.loc[MODEL, task, p, "h"]) for p in ("mean", "attention"))
        periodogram = figures.loc[PERIODOGRAM, task, "mean", "h"]["r2"]
        size = f"{count} parameter{'s' * (count > 1)}"
        yield Claim(
            f"Table 4: {size}, from H by mean; by attention",
            f"R² {theirs['mean', 'h']:.3f}; {theirs['attention', 'h']:.3f}",
            f"{interval(mean, '.3f')}; {interval(attended, '.3f')}",
            f"Periodogram {number(periodogram, '.3f')}",
            at_least(min(mean[0] - theirs["mean", "h"], attended[0] - theirs["attention", "h"]), 0),
        )
        v = tuple(figures.loc[MODEL, task, "mean", "v"])
        yield Claim(f"Table 4: {size}, from V", "R² 0", interval(v, ".2f"), "", at_most(v[0], 0))
    scores = table["r2"][MODEL].xs("h", level="site").unstack("pooling")
    gains = (100 * (scores["attention"] - scores["mean"]))[list(printed.TABLE_4)].iloc[[0, 2, 3]]
    yield Claim(
        "Figure 9: attention pooling gains more at 1, 4 and 6 parameters",
        "0.0, 3.8, 5.8 points",
        ", ".join(number(gain, ".1f") for gain in gains),
        "Compare the intervals above",
        of_parts(*(gains.diff().iloc[1:] > 0)),
    )


def probe_claims(run: Run) -> Iterator[Claim]:
    for part in (_geometry, _table_3, _mlp_probes, _table_4):
        yield from part(run)
