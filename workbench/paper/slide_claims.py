"""The slides' claims about decoupled-value attention."""

from collections.abc import Iterator

import pandas as pd

from workbench.paper.attention.figures import select
from workbench.paper.attention.plots import BACKBONES, RULES
from workbench.paper.attention.power_flow import GPS
from workbench.paper.attention.results import Results
from workbench.paper.run import Run
from workbench.paper.tables import interval, number
from workbench.paper.verdicts import Claim, of_parts, verdict

_FLAT, _LOCAL = -0.1, -0.3
"""Rank correlations of attention with distance: above the first is flat, below the second local."""
_PARITY = 1.25
_EQUAL_START = "With Q and K starting equal"
_RULES = ("strict", "vanilla")


def _with_interval(row: pd.Series, name: str, style: str = ".2g") -> str:
    return interval((row[name], row[f"{name}_low"], row[f"{name}_high"]), style)


def _over_seeds(values: pd.Series) -> str:
    mean, least, most = (number(value, ".2f") for value in values.agg(["mean", "min", "max"]))
    return f"{mean} (seeds {least} to {most})" if len(values) > 1 else mean


def _n_test_tasks(results: Results) -> int:
    return int(results.record["spec"]["n_test_tasks"])


def _n_pattern_tasks(results: Results) -> int:
    return int(results.record["spec"]["n_pattern_tasks"])


def _theorem(results: Results) -> Claim:
    table = select(results.tables["theorem"], n_inputs=10)
    errors = table.set_index(["weights", "formula"])["error"]
    bare, normed = (
        errors.xs(f, level="formula") for f in ("the slides' formula", "with the key's norm")
    )
    return Claim(
        "Slides: with linear encoders, DVA's weights are a Mahalanobis kernel",
        "Theorem",
        f"Total variation {bare['untrained']:.2f} untrained, {bare['trained']:.2f} trained (10-D)",
        f"With the key's norm: {number(normed['untrained'])}, {number(normed['trained'])}",
        verdict(bare.max() < 0.01, normed.min() < 0.01),
        _n_pattern_tasks(results),
    )


def _locality(results: Results, rule: str) -> tuple[str, tuple[float, float]]:
    """The rank correlation of weight with distance, over all layers and in the first."""
    runs = select(results.tables["localisation"], study="scaling", n_inputs=10, rule=rule)
    by_seed = runs.groupby("seed")["correlation"].mean()
    first = select(runs, layer=0)["correlation"].mean()
    described = f"{_over_seeds(by_seed)} over all layers, {number(first, '.2f')} in the first"
    return described, (by_seed.mean(), first)


def _localisation(default: Results, equal: Results) -> Iterator[Claim]:
    for rule, claim, theirs in (
        ("strict", "DVA's weights fall with distance", "Decay"),
        ("vanilla", "vanilla's are flat", "No localisation"),
    ):
        described, both = _locality(default, rule)
        from_equal = f"{_EQUAL_START}: {_locality(equal, rule)[0]}"
        is_dva = rule == "strict"  # which the equal start would make local by construction
        yield Claim(
            f"Slides: at 10-D, {claim}",
            theirs,
            f"Rank correlation {described}",
            from_equal if is_dva else "",
            of_parts(*(value < _LOCAL if is_dva else value > _FLAT for value in both)),
            _n_pattern_tasks(default),
            "" if is_dva else from_equal,
        )


def _error_ratios(results: Results, n_inputs: int) -> pd.Series:
    """DVA's excess MSE over vanilla's, for each seed."""
    runs = select(results.tables["scores"], study="scaling", n_inputs=n_inputs, n_context=100)
    excess = runs.pivot(index="seed", columns="rule", values="excess_mse")
    return excess["strict"] / excess["vanilla"]


def _halving(default: Results, equal: Results) -> Iterator[Claim]:
    for n_inputs in (5, 10):
        ratios = _error_ratios(default, n_inputs)
        runs = select(default.tables["scores"], study="scaling", n_inputs=n_inputs, n_context=100)
        yield Claim(
            f"Slides: at {n_inputs}-D, DVA more than halves vanilla's error",
            "Ratio under 0.5",
            f"Ratio of excess MSE {_over_seeds(ratios)}",
            f"Exact GP's MSE {number(runs['gp_mse'].mean())}",
            verdict(ratios.mean() < 0.5, ratios.max() < 1),
            _n_test_tasks(default),
            f"{_EQUAL_START}: {_over_seeds(_error_ratios(equal, n_inputs))}",
        )


def _gap_closed(results: Results, rule: str, n_inputs: int) -> tuple[float, pd.Series]:
    """The share of the way from the mean's MSE to the exact GP's, and the run's scores."""
    runs = select(results.tables["scores"], study="scaling", rule=rule, n_inputs=n_inputs)
    row = select(runs, n_context=250).iloc[0]
    return (row["mean_mse"] - row["mse"]) / (row["mean_mse"] - row["gp_mse"]), row


def _many_inputs(default: Results, equal: Results) -> Iterator[Claim]:
    """The default start favours a claim that a model fails, and the equal one that it learns."""
    from_equal = f"{_EQUAL_START}: {_gap_closed(equal, 'vanilla', 50)[0]:.0%}"
    for results, rule, n_inputs, claim, harder in (
        (default, "vanilla", 50, "standard PFNs do not scale beyond about 10-D", from_equal),
        (equal, "strict", 100, "DVA learns at 100-D", ""),
    ):
        closed, row = _gap_closed(results, rule, n_inputs)
        claimed = closed if rule == "strict" else 1 - closed
        yield Claim(
            f"Slides: {claim}",
            "Learns" if rule == "strict" else "Fails at 50-D",
            f"{n_inputs}-D: closes {number(100 * closed, '.0f')}% of the gap from the mean to the "
            f"exact GP; excess MSE {_with_interval(row, 'excess_mse')}",
            f"MSE of the mean {number(row['mean_mse'])}, of the exact GP {number(row['gp_mse'])}",
            verdict(claimed > 0.75, claimed > 0.5),
            _n_test_tasks(results),
            harder,
        )


def _variants(results: Results) -> Iterator[Claim]:
    scores = results.tables["scores"]
    runs = select(scores, study="weighting", n_context=100).set_index(["rule", "weighting"])
    ordered = runs.loc[[(rule, kind) for rule in _RULES for kind in ("softmax", "linear")]]
    yield Claim(
        "Slides: from best to worst, softmax DVA, linear DVA, softmax vanilla, linear vanilla",
        "That order",
        "Excess MSE "
        + "; ".join(_with_interval(row, "excess_mse") for _, row in ordered.iterrows()),
        "",
        of_parts(*(ordered["excess_mse"].diff().iloc[1:] > 0)),
        _n_test_tasks(results),
    )
    runs = select(scores, study="backbones", n_context=100, rule="strict").sort_values("d_model")
    small, large = (select(runs, backbone="transformer").iloc[index] for index in (0, -1))
    for _, row in runs[runs["backbone"] != "transformer"].iterrows():
        ratio = row["mse"] / large["mse"]
        yield Claim(
            f"Slides: under {RULES['strict']}, the {BACKBONES[row['backbone']]} is on a par with "
            "the Transformer, with far fewer parameters",
            "Nearly identical",
            f"{ratio:.2f}× its MSE, with {row['parameters'] / large['parameters']:.0%} of its "
            f"parameters; excess MSE {_with_interval(row, 'excess_mse')}",
            f"A Transformer as narrow: {small['mse'] / large['mse']:.2f}×. Shuffling the context "
            f"moves the mean by {number(row['order_dependence'])}",
            verdict(ratio < _PARITY, ratio < _PARITY**2),
            _n_test_tasks(results),
        )


def _feeder(results: Results) -> Iterator[Claim]:
    rows, n_loads = results.tables["scores"].set_index("method"), results.record["spec"]["n_query"]
    control = ", ".join(f"{name} {number(rows['mae'][name])}" for name in ("ridge", "mean"))
    for name, label in (("dva-64d", "Transformer"), ("dva-64d-cnn", "CNN")):
        row = rows.loc[name]
        yield Claim(
            f"Slides: power flow with {label}+DVA",
            "MAE about 1e−3",
            _with_interval(row, "mae"),
            control.capitalize(),
            verdict(row["mae"] <= 1e-3),
            n_loads,
        )
        yield Claim(
            f"Slides: {label}+DVA is faster than 32 GPs",
            "About 80×",
            f"{row['speed_up']:.0f}× with their fitting",
            f"Querying alone {number(row['query_speed_up'])}×",
            verdict(row["speed_up"] >= 80),
            n_loads,
        )
    yield Claim(
        "Slides: the exact GPs have the lowest error on the feeder",
        "Lowest",
        f"MAE {_with_interval(rows.loc[GPS], 'mae')}",
        control.capitalize(),
        verdict(rows["mae"].idxmin() == GPS, rows["mae"].drop(["ridge", "mean"]).idxmin() == GPS),
        n_loads,
    )


def slide_claims(run: Run) -> Iterator[Claim]:
    default, equal, feeder, flexible = (
        run.experiment(name)
        for name in ("attention-start", "attention", "power-flow", "any-dimension")
    )
    yield _theorem(default)
    yield from _localisation(default, equal)
    yield from _halving(default, equal)
    yield from _many_inputs(default, equal)
    yield from _variants(equal)
    yield from _feeder(feeder)
    rows = flexible.tables["reference"].query("n_inputs in (2, 5, 10)")
    yield Claim(
        "Slides: can one PFN serve every dimension?",
        "An open question",
        "MSE over the exact GP's at 2, 5 and 10-D: "
        + "; ".join(_with_interval(row, "ratio", ".2f") for _, row in rows.iterrows()),
        "The GP is told the kernel",
        "yes, on this prior" if rows["ratio"].max() <= 1.5 else "not yet",
        flexible.record["spec"]["n_tasks"],
    )
