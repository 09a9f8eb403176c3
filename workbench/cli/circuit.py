"""`workbench circuit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from workbench.core.files import check_writable

if TYPE_CHECKING:
    from workbench.sweeps.analyses import Circuit

_FILES = ("circuit.json", "edges.csv", "curve.csv", "graph.html", "curve.html")
_MAX_EDGES_SHOWN = 15
_OTHER_ANALYSES = "Or another of those that `workbench analyse` lists."


def _find(
    run: "Circuit", name: str, out: Path | None, as_json: bool, device: str | None, force: bool
) -> None:
    from workbench.core import files
    from workbench.core.tables import write_csv
    from workbench.models.registry import load

    model = load(name, device)
    paths = [out / name for name in _FILES] if out else []
    if paths and not force and not files.is_ours(paths[0], "circuit"):
        files.refuse_foreign(paths)
    for path in paths:
        check_writable(path)
    with progress_bar() as progress:
        found = run.call(model).run(progress=progress)
    if paths:
        record, edges, curve, graph_page, curve_page = paths
        found.save(record)
        write_csv(found.table(), edges)
        write_csv(found.curve(), curve)
        files.write_text(graph_page, found.plot().to_html())
        files.write_text(curve_page, found.plot_curve().to_html())
    if as_json:
        print(found.to_json())
        return
    table = found.table()
    strongest = table.loc[table["effect"].abs().nlargest(_MAX_EDGES_SHOWN).index]
    print(f"{found}\n\nIts strongest edges:")
    print(strongest.to_string(index=False, float_format="{:.3f}".format))
    if out:
        print(f"In {out}: {', '.join(_FILES)}")


def circuit(
    model: Annotated[str, typer.Option(help=MODEL_NAMES)] = "dva-spectral",
    vary: Annotated[
        str,
        typer.Option(
            help="What a pair differs in: noise, frequency, bandwidth, phase, outlier or relevance."
        ),
    ] = "frequency",
    task: Annotated[str | None, typer.Option(help="The prior; by default one that suits.")] = None,
    metric: Annotated[
        str | None, typer.Option(help="mean, log_std or nll; by default what --vary moves most.")
    ] = None,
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
    n_context: int = 64,
    seed: int = 0,
    out: Annotated[Path | None, typer.Option(help="A folder for the results.")] = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Find the edges that carry one change of the data to the prediction."""
    from workbench.sweeps.analyses import Circuit
    from workbench.sweeps.spec import SweepSpec

    pairs = {"vary": vary, "task": task, "n_pairs": n_pairs, "n_context": n_context, "seed": seed}
    place = {"site": site, "layer": layer, "paths": path}
    scoring = {"metric": metric, "faithfulness": faithfulness, "against": against}
    settings = {**pairs, **place, **scoring, "reverse": reverse, "controls": controls}
    if analysis != "circuit":
        run_analysis(analysis, settings, model, out, as_json, plugin, device, force)
        return
    run_plugins(plugin)
    ((run, _),) = SweepSpec.parse({"analyses": [analysis], **settings}, "options").runs(analysis)
    assert isinstance(run, Circuit)
    _find(run, model, out, as_json, device, force)
