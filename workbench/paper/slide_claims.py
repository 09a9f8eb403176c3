"""The slides' claims about decoupled-value attention."""

from collections.abc import Iterator

import pandas as pd

from workbench.attention.plots import BACKBONES, RULES
from workbench.attention.power_flow import GPS
from workbench.attention.views import select
from workbench.paper.run import Run
from workbench.paper.tables import interval, number
from workbench.paper.verdicts import Claim, of_parts, verdict
from workbench.support.records import Tables, read_results

_FLAT, _LOCAL = -0.1, -0.3
"""Rank correlations of attention with distance: above the first is flat, below the second local."""
_PARITY = 1.25
_RULES = ("strict", "vanilla")


def _with_interval(row: pd.Series, name: str, style: str = ".2g") -> str:
    return interval((row[name], row[f"{name}_low"], row[f"{name}_high"]), style)


def _over_seeds(values: pd.Series) -> str:
    spread = f" (seeds {number(values.min(), '.2f')} to {number(values.max(), '.2f')})"
    return number(values.mean(), ".2f") + spread * (len(values) > 1)


def _localisation(tables: Tables) -> Iterator[Claim]:
    errors = select(tables["theorem"], n_inputs=10).set_index(["weights", "formula"])["error"]
    bare, normed = (
        errors.xs(f, level="formula") for f in ("the slides' formula", "with the key's norm")
    )
    yield Claim(
        "Slides: with linear encoders, DVA's weights are a Mahalanobis kernel",
        "Theorem",
        f"Total variation {bare['untrained']:.2f} untrained, {bare['trained']:.2f} trained (10-D)",
        f"With the key's norm: {number(normed['untrained'])}, {number(normed['trained'])}",
        verdict(bare.max() < 0.01, normed.min() < 0.01),
    )
    runs = select(tables["localisation"], study="scaling", n_inputs=10)
    for rule, claim in zip(
        _RULES, ("DVA's weights fall with distance", "vanilla's are flat"), strict=True
    ):
        own = select(runs, rule=rule)
        by_seed = own.groupby("seed")["correlation"].mean()
        first = select(own, layer=0)["correlation"].mean()
        both = by_seed.mean(), first
        yield Claim(
            f"Slides: at 10-D, {claim}",
            "Decay" if rule == "strict" else "No localisation",
            f"Rank correlation {_over_seeds(by_seed)}, over all layers",
            f"First layer alone {number(first, '.2f')}",
            of_parts(*(value < _LOCAL if rule == "strict" else value > _FLAT for value in both)),
        )


def _scaling(scores: pd.DataFrame) -> Iterator[Claim]:
    runs = select(scores, study="scaling")
    for n_inputs in (5, 10):
        own = select(runs, n_inputs=n_inputs, n_context=100)
        excess = own.pivot(index="seed", columns="rule", values="excess_mse")
        ratio = excess["strict"] / excess["vanilla"]
        yield Claim(
            f"Slides: at {n_inputs}-D, DVA more than halves vanilla's error",
            "Ratio under 0.5",
            f"Ratio of excess MSE {_over_seeds(ratio)}",
            f"Exact GP's MSE {number(own['gp_mse'].mean())}",
            verdict(ratio.mean() < 0.5, ratio.max() < 1),
        )
    for rule, n_inputs, claim in (
        ("vanilla", 50, "standard PFNs do not scale beyond about 10-D"),
        ("strict", 100, "DVA learns at 100-D"),
    ):
        row = select(runs, rule=rule, n_inputs=n_inputs, n_context=250).iloc[0]
        closed = (row["mean_mse"] - row["mse"]) / (row["mean_mse"] - row["gp_mse"])
        claimed = closed if rule == "strict" else 1 - closed
        yield Claim(
            f"Slides: {claim}",
            "Learns" if rule == "strict" else "Fails at 50-D",
            f"{n_inputs}-D: closes {closed:.0%} of the gap from the mean to the exact GP; excess "
            f"MSE {_with_interval(row, 'excess_mse')}",
            f"MSE of the mean {number(row['mean_mse'])}, of the exact GP {number(row['gp_mse'])}",
            verdict(claimed > 0.75, claimed > 0.5),
        )


def _variants(scores: pd.DataFrame) -> Iterator[Claim]:
    runs = select(scores, study="weighting", n_context=100).set_index(["rule", "weighting"])
    ordered = runs.loc[[(rule, kind) for rule in _RULES for kind in ("softmax", "linear")]]
    yield Claim(
        "Slides: from best to worst, softmax DVA, linear DVA, softmax vanilla, linear vanilla",
        "That order",
        "Excess MSE "
        + "; ".join(_with_interval(row, "excess_mse") for _, row in ordered.iterrows()),
        "",
        of_parts(*(ordered["excess_mse"].diff().iloc[1:] > 0)),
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
        )


def _feeder(scores: pd.DataFrame) -> Iterator[Claim]:
    rows = scores.set_index("method")
    control = ", ".join(f"{name} {number(rows['mae'][name])}" for name in ("ridge", "mean"))
    for name, label in (("dva-64d", "Transformer"), ("dva-64d-cnn", "CNN")):
        row = rows.loc[name]
        yield Claim(
            f"Slides: power flow with {label}+DVA",
            "MAE about 1e−3",
            _with_interval(row, "mae"),
            control.capitalize(),
            verdict(row["mae"] <= 1e-3),
        )
        yield Claim(
            f"Slides: {label}+DVA is faster than 32 GPs",
            "About 80×",
            f"{row['speed_up']:.0f}× with their fitting",
            f"Querying alone {number(row['query_speed_up'])}×",
            verdict(row["speed_up"] >= 80),
        )
    yield Claim(
        "Slides: the exact GPs have the lowest error on the feeder",
        "Lowest",
        f"MAE {_with_interval(rows.loc[GPS], 'mae')}",
        control.capitalize(),
        verdict(rows["mae"].idxmin() == GPS, rows["mae"].drop(["ridge", "mean"]).idxmin() == GPS),
    )


def slide_claims(run: Run) -> Iterator[Claim]:
    compared, feeder, flexible = (
        read_results(run.experiment(name)).tables
        for name in ("attention", "power-flow", "any-dimension")
    )
    yield from _localisation(compared)
    yield from _scaling(compared["scores"])
    yield from _variants(compared["scores"])
    yield from _feeder(feeder["scores"])
    rows = flexible["reference"].query("n_inputs in (2, 5, 10)")
    yield Claim(
        "Slides: can one PFN serve every dimension?",
        "An open question",
        "MSE over the exact GP's at 2, 5 and 10-D: "
        + "; ".join(_with_interval(row, "ratio", ".2f") for _, row in rows.iterrows()),
        "The GP is told the kernel",
        "yes, on this prior" if rows["ratio"].max() <= 1.5 else "not yet",
    )
