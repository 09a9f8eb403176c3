"""`workbench circuit`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.analyse import run_analysis
from workbench.cli.console import (
    MODEL_NAMES,
    AsJson,
    Device,
    Force,
    Plugins,
    progress_bar,
    run_plugins,
)
from workbench.cli.data_flags import with_data_flags
from workbench.core import files
from workbench.core.errors import InputError, Setting

if TYPE_CHECKING:
    from workbench.interventions.circuits.circuit import Circuit
    from workbench.sweeps.analyses import CircuitSearch

_FILES = ("circuit.json", "edges.csv", "curve.csv", "graph.html", "curve.html")
_MAX_EDGES_SHOWN = 15
_METRIC = (
    "mean, log_std or nll; for classes, logit_diff or log_loss. By default log_std for noise, "
    "bandwidth and outliers, and otherwise the mean or the logit difference."
)
_OTHER_ANALYSES = "Or another of those that `workbench analyse` lists."


def _refuse_other_circuit(folder: Path, search: str) -> None:
    """The same search may be run again; anything else in the folder's files is the user's."""
    from workbench.interventions import load_circuit

    record = folder / _FILES[0]
    if not files.is_ours(record, "circuit"):
        files.refuse_foreign(folder / name for name in _FILES)
    elif load_circuit(record).search_hash != search:
        raise InputError(
            f"{folder} holds another circuit. Choose another folder, or give ",
            Setting("force", True),
            ".",
        )


def _write(found: "Circuit", folder: Path) -> None:
    from workbench.core.tables import to_csv

    tables = [to_csv(table) for table in (found.table(), found.curve())]
    pages = [figure.to_html() for figure in (found.plot(), found.plot_curve())]
    texts = zip(_FILES, [found.to_json(), *tables, *pages], strict=True)
    files.write_together({folder / name: text.encode() for name, text in texts})


def _print(found: "Circuit") -> None:
    table = found.table()
    strongest = table.loc[table["effect"].abs().nlargest(_MAX_EDGES_SHOWN).index]
    print(f"{found}\n\nIts strongest edges:")
    print(strongest.to_string(index=False, float_format="{:.3f}".format))


def _find(
    run: "CircuitSearch",
    name: str,
    out: Path | None,
    as_json: bool,
    device: str | None,
    force: bool,
) -> None:
    from workbench.interventions.circuits.search import find_circuit, search_hash
    from workbench.models.registry import load

    model, pairs = load(name, device), run.pairs().run()
    settings = run.model_dump(include={"metric", "faithfulness", "controls", "seed"})
    if out:
        for file in _FILES:
            files.check_writable(out / file)
    with files.sole_use(out, "search for a circuit") if out else nullcontext():
        if out and not force:
            _refuse_other_circuit(out, search_hash(model, [pairs], **settings))
        with progress_bar() as progress:
            found = find_circuit(model, pairs, progress=progress, **settings)
        if out:
            _write(found, out)
    if as_json:
        print(found.to_json())
        return
    _print(found)
    if out:
        print(f"In {out}: {', '.join(_FILES)}")


@with_data_flags
def circuit(
    own_data: dict[str, Any],
    model: Annotated[str, typer.Option(help=MODEL_NAMES)] = "dva-spectral",
    vary: Annotated[
        str | None,
        typer.Option(
            help="What a pair differs in: frequency (the default), noise, bandwidth, phase, "
            "outlier, relevance, period or shape. With --data: a label, a column, window or labels "
            "(the default)."
        ),
    ] = None,
    task: Annotated[str | None, typer.Option(help="The prior; by default one that suits.")] = None,
    metric: Annotated[str | None, typer.Option(help=_METRIC)] = None,
    analysis: Annotated[str, typer.Option(help=_OTHER_ANALYSES)] = "circuit",
    faithfulness: Annotated[
        float, typer.Option(help="The share of the effect that a circuit must carry.")
    ] = 0.9,
    site: Annotated[str | None, typer.Option(help="For an analysis of one site.")] = None,
    layer: Annotated[int | None, typer.Option(help="For erasure or an autoencoder.")] = None,
    path: Annotated[
        list[str] | None, typer.Option(help="For paths: nodes with commas, as in L0H1,M2,output.")
    ] = None,
    against: Annotated[str, typer.Option(help="For patching: donor or gp.")] = "donor",
    reverse: Annotated[bool, typer.Option("--reverse", help="Exchange base and donor.")] = False,
    controls: bool = True,
    n_pairs: Annotated[int, typer.Option(help="Half find a circuit, and half score it.")] = 32,
    n_context: Annotated[int | None, typer.Option(help="Of a prior, 64 by default.")] = None,
    seed: int = 0,
    out: Annotated[Path | None, typer.Option(help="A folder for the results.")] = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Find the edges that carry one change of the data to the prediction."""
    from workbench.sweeps.analyses import CircuitSearch
    from workbench.sweeps.spec import SweepSpec

    pairs = {"vary": vary, "task": task, "n_pairs": n_pairs, "n_context": n_context, "seed": seed}
    place = {"site": site, "layer": layer, "paths": path}
    scoring = {"metric": metric, "faithfulness": faithfulness, "against": against}
    settings = {**pairs, **own_data, **place, **scoring, "reverse": reverse, "controls": controls}
    if analysis != "circuit":
        run_analysis(analysis, settings, model, out, as_json, plugin, device, force)
        return
    run_plugins(plugin)
    ((run, _),) = SweepSpec.parse({"analyses": [analysis], **settings}, "options").runs(analysis)
    assert isinstance(run, CircuitSearch)
    _find(run, model, out, as_json, device, force)
