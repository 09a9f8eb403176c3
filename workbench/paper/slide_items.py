"""The plots of the slides on decoupled-value attention."""

import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import InputError
from workbench.paper.items import item
from workbench.paper.run import Run
from workbench.paper.tables import Table, interval, number

_START_COLUMNS = {
    "excess_mse": ("Excess MSE", ".3f"),
    "correlation": ("Rank correlation", ".2f"),
    "tasks_seen": ("Tasks seen", ",.0f"),
}


def _by_distance(run: Run, experiment: str, dimensions: tuple[int, ...]) -> go.Figure:
    results = run.experiment(experiment)
    panels = {
        f"{n}-D, {label}": results.plot("localisation", n_inputs=n, layer=layer)
        for label, layer in (("first layer", 0), ("all layers", None))
        for n in dimensions
    }
    return run.panels(panels, len(dimensions), 190).update_xaxes(title_text="distance")


@item("attention-distance", "Attention against distance")
def attention_distance(run: Run) -> go.Figure:
    """Attention weight relative to uniform attention, averaged over heads, in the first layer
    and over all layers. Q and K started equal, which makes either rule local."""
    return _by_distance(run, "attention", (1, 5, 10))


@item("attention-distance-start", "Attention against distance, from torch's default start")
def attention_distance_start(run: Run) -> go.Figure:
    """The same for models whose Q and K started independent."""
    return _by_distance(run, "attention-start", (5, 10))


@item("localisation-theorem", "The localisation theorem, term by term")
def localisation_theorem(run: Run) -> go.Figure:
    """Total variation between the first layer's attention and each formula, with a linear
    encoder. Untrained weights have equal Q and K projections.
    A missing bar is an exact formula."""
    return run.experiment("attention").plot("theorem")


@item("error-by-dimension", "Error by dimension")
def error_by_dimension(run: Run) -> go.Figure:
    """Both rules at equal training time, with 100 context points. Bars span three seeds, up to
    10 inputs."""
    results, titles = run.experiment("attention"), {"nll": "NLL", "excess_mse": "Excess MSE"}
    panels = {title: results.plot("scaling", metric=metric) for metric, title in titles.items()}
    return run.panels(panels)


@item("rule-by-regime", "Where each rule wins")
def rule_by_regime(run: Run) -> go.Figure:
    """DVA's excess MSE as a multiple of vanilla attention's, for one seed: below 1, DVA wins."""
    return run.experiment("attention").plot("regimes")


@item("linear-attention", "Softmax against linear attention")
def linear_attention(run: Run) -> go.Figure:
    """NLL during training at 5 inputs. No task is drawn twice, so it is a held-out figure."""
    return run.experiment("attention").plot("linear-attention")


@item("backbones", "Backbones: training")
def backbones(run: Run) -> go.Figure:
    """NLL during training at 5 inputs, for four backbones of one width under both rules."""
    return run.experiment("attention").plot("backbone-training")


@item("backbones-error", "Backbones: error, size and order")
def backbones_error(run: Run) -> go.Figure:
    """Excess MSE with 100 context points, and how much the prediction changes when they are
    shuffled. The small Transformer is a control for size."""
    results = run.experiment("attention")
    panels = {"Error": results.plot("backbones"), "Order": results.plot("order-dependence")}
    if run.options.width == "single":  # the full name would touch its neighbour
        for trace in (trace for panel in panels.values() for trace in panel.data):
            trace.x = [label.replace("Transformer", "Transf.") for label in trace.x]
    panels["Error"].update_xaxes(title_text="")
    return run.panels(panels, 1)


@item("power-flow", "Power flow: accuracy and time")
def power_flow(run: Run) -> go.Figure:
    """The 32 voltages of the 33-bus feeder from its 64 loads, each within ±50%, given 500 AC
    solutions. The mean and ridge regression are controls."""
    return run.experiment("power-flow").plot("accuracy")


@item("power-flow-densities", "Power flow: predictive densities")
def power_flow_densities(run: Run) -> go.Figure:
    """Buses 18 and 33, for the first three test samples. Each density is scaled to its peak, and
    voltages are measured from the AC solution."""
    results = run.experiment("power-flow")
    panels = {
        f"Bus {bus}, sample {sample}": results.plot("density", bus=bus, sample=sample)
        for bus in (18, 33)
        for sample in range(3)
    }
    return run.panels(panels, 3, 190)


@item("training-100d", "Training in 100 dimensions")
def training_100d(run: Run) -> go.Figure:
    """NLL on new tasks during training, for both rules."""
    return run.experiment("attention").plot("training", n_inputs=100)


@item("any-dimension", "One PFN for any dimension")
def any_dimension(run: Run) -> go.Figure:
    """MSE on the reference family with 200 points, and a ridge probe for each input's relevance
    beside its controls. Bars are 95% intervals."""
    results = run.experiment("any-dimension")
    return run.panels({"Error": results.plot("error"), "Relevance": results.plot("relevance")})


@item("real-tables", "One PFN on real tables")
def real_tables(run: Run) -> Table:
    """RMSE with 200 context rows, with 95% intervals over random splits. The data are by Yeh
    (concrete) and by Brooks, Pope and Marcolini (airfoil), from the UCI repository."""
    data = run.experiment("any-dimension").tables.get("tables")
    if data is None:
        raise InputError("To recompute this table, give the folder of its data with --data.")
    cells = [interval((row.rmse, row.rmse_low, row.rmse_high), ".2f") for row in data.itertuples()]
    wide = data.assign(cell=cells).pivot_table("cell", "table", "method", "first", sort=False)
    return Table(data, pd.DataFrame(wide).rename_axis(columns=None).reset_index())


def starts_table(data: pd.DataFrame) -> Table:
    """Each cell is the mean over seeds, for DVA and then for vanilla attention."""
    means = data.groupby(["start", "n_inputs", "rule"], sort=False).mean()
    shown = []
    for (start, n_inputs), own in means.groupby(["start", "n_inputs"], sort=False):
        rules = own.droplevel(["start", "n_inputs"]).loc[["strict", "vanilla"]]
        row = {"Q and K start": start, "Inputs": n_inputs}
        for column, (title, style) in _START_COLUMNS.items():
            row[title] = "; ".join(number(value, style) for value in rules[column])
        shown.append(row)
    return Table(data, pd.DataFrame(shown))


@item("attention-start", "Both starts of Q and K")
def attention_start(run: Run) -> Table:
    """DVA; vanilla attention, at equal training time and with 100 context points. The rank
    correlation is of weight with distance, over all layers. The CSV has each seed."""
    keys, parts = ["n_inputs", "rule", "seed"], []
    for start, name in (("independent", "attention-start"), ("equal", "attention")):
        tables = run.experiment(name).tables
        scores = tables["scores"].query("study == 'scaling' and n_context == 100")
        patterns = tables["localisation"].query("study == 'scaling'")
        runs = scores.join(patterns.groupby(keys)["correlation"].mean(), on=keys)
        parts.append(
            runs.query("n_inputs in (5, 10)")[[*keys, *_START_COLUMNS]].assign(start=start)
        )
    return starts_table(pd.concat(parts, ignore_index=True))
