"""The manual's tables of the shipped sweeps and experiments."""

import pandas as pd
from table_cells import grid, shipped, with_intervals, written

from workbench.paper.attention.plots import BACKBONES
from workbench.paper.tables import number

_ROUNDING = 1e-6


def probes() -> pd.DataFrame:
    data = shipped("table3/results").query("target == 'all'")
    own = data.query("source == 'model' and site in ('h', 'v')")
    twin = data.query("source == 'untrained twin' and site == 'h'")
    periodogram = data.query("source == 'periodogram'").drop_duplicates("task")
    cells = pd.concat(
        [
            own.assign(column=own["model"] + ": H / V"),
            twin.assign(column=twin["model"] + "'s twin: H"),
            periodogram.assign(column="Periodogram"),
        ]
    )
    return grid(cells.assign(row=cells["task"], cell=written(cells["r2"], ".3f")), "Task")


def m3() -> pd.DataFrame:
    data = shipped("m3/results").query("quantity == 'auc'")
    data["name"] = data["model"].replace("chronos:amazon/chronos-bolt-tiny", "Chronos-Bolt tiny")
    is_network = data["source"].isin(["model", "untrained twin"])
    networks = data[is_network & data["layer"].isin([1, 3, 5])]
    layers = networks.assign(
        row=networks["name"] + ", layer " + networks["layer"].astype(str),
        column=networks["target"]
        + networks["source"].map({"model": "", "untrained twin": ": twin"}),
    )
    others = data[~is_network].drop_duplicates(["source", "target"])
    cells = pd.concat([layers, others.assign(row=others["source"], column=others["target"])])
    scores = with_intervals(cells, "value", "low", "high")
    return grid(cells.assign(cell=scores), "Features").fillna("")


def scaling() -> pd.DataFrame:
    runs = shipped("attention/scores").query("study == 'scaling' and n_context == 100")
    means = runs.groupby(["rule", "n_inputs"])[["excess_mse", "nll", "gp_nll"]].mean()
    rows = {
        "Excess MSE: DVA": written(means["excess_mse"]["strict"]),
        "Excess MSE: vanilla": written(means["excess_mse"]["vanilla"]),
        "NLL: DVA": written(means["nll"]["strict"], ".2f"),
        "NLL: vanilla": written(means["nll"]["vanilla"], ".2f"),
        "NLL: exact GP": written(means["gp_nll"]["strict"], ".2f"),
    }
    return pd.DataFrame(rows).T.reset_index(names="Inputs")


def regimes() -> pd.DataFrame:
    runs = shipped("attention/scores").query("study == 'lengthscale' or n_inputs >= 50")
    excess = runs.pivot_table("excess_mse", ["n_inputs", "scale", "n_context"], "rule")
    cells = [
        (f"{n_context} points", f"{n_inputs}, {scale:g}", number(ratio, ".2f"))
        for (n_inputs, scale, n_context), ratio in (excess["strict"] / excess["vanilla"]).items()
    ]
    return grid(
        pd.DataFrame(cells, columns=["row", "column", "cell"]), "Inputs d, lengthscale / √d"
    )


def theorem() -> pd.DataFrame:
    data = shipped("attention/theorem")
    cells = data.assign(row=data["n_inputs"], column=data["formula"])
    return grid(cells.assign(cell=written(data["error"], ".2f")), "Inputs")


def backbones() -> pd.DataFrame:
    runs = shipped("attention/scores").query("n_context == 100")
    runs = runs.query("study == 'backbones' or weighting == 'linear'")
    cells = []
    for run in runs.itertuples():
        row = f"{BACKBONES[run.backbone]}, width {run.d_model}, {run.weighting}"
        order = run.order_dependence if run.order_dependence > _ROUNDING else 0
        if run.rule == "strict":
            cells.append((row, "Parameters", f"{run.parameters:,}"))
        cells.append((row, "Excess MSE", number(run.excess_mse)))
        cells.append((row, "Order", number(order, ".3f")))
    return grid(pd.DataFrame(cells, columns=["row", "column", "cell"]), "Backbone")


def power_flow() -> pd.DataFrame:
    data = shipped("power-flow/scores")
    return pd.DataFrame(
        {
            "Method": data["method"],
            "MAE, per unit": written(data["mae"]),
            "95% intervals cover, %": written(100 * data["coverage"], ".1f"),
            "Fit and query, ms": written(1000 * (data["fit_seconds"] + data["query_seconds"])),
            "Times faster than the GPs": written(data["speed_up"]),
            "Querying alone": written(data["query_speed_up"]),
        }
    )


def any_dimension() -> pd.DataFrame:
    data = shipped("any-dimension/reference").set_index("n_inputs")
    rows = {
        "dva-nd": written(data["mse"], ".3g"),
        "GP with the true kernel": written(data["gp_mse"], ".3g"),
        "Ratio": written(data["ratio"], ".2f"),
    }
    return pd.DataFrame(rows).T.reset_index(names="Inputs")


def real_tables() -> pd.DataFrame:
    data = shipped("any-dimension/tables")
    cells = data.assign(row=data["table"], column=data["method"])
    return grid(cells.assign(cell=with_intervals(data, "rmse", "rmse_low", "rmse_high")), "RMSE")


TABLES = {
    "probes": probes,
    "m3": m3,
    "scaling": scaling,
    "regimes": regimes,
    "theorem": theorem,
    "backbones": backbones,
    "power-flow": power_flow,
    "any-dimension": any_dimension,
    "real-tables": real_tables,
}
