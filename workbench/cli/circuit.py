"""`workbench circuit`."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.console import (
    MODEL_NAMES,
    AsJson,
    Device,
    Force,
    Plugins,
    print_json,
    progress_bar,
    records,
    run_plugins,
)
from workbench.cli.research import print_sweep
from workbench.core import files
from workbench.core.errors import InputError, Setting

if TYPE_CHECKING:
    from workbench.interventions.circuits.circuit import Circuit
    from workbench.sweeps.analysis import AnalysisSpec

_FILES = ("circuit.json", "edges.csv", "curve.csv", "graph.html", "curve.html")
_MAX_EDGES_SHOWN = 15
_OTHER_ANALYSES = (
    "Or one of a sweep's: patching, attribution, ablation, direct, edges, paths, erasure, weights, "
    "implied-kernel, solver or autoencoder."
)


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
    spec: "AnalysisSpec", out: Path | None, as_json: bool, device: str | None, force: bool
) -> None:
    from workbench import interventions
    from workbench.interventions.circuits.search import search_hash
    from workbench.models.registry import load
    from workbench.sweeps.analyses import Question

    vary, seed = spec.vary[0], spec.seeds[0]
    task = spec.tasks[0] if spec.tasks else None
    metric = spec.metrics[0] if spec.metrics else None
    pairs = Question(spec, task, vary, metric=None, site=None, seed=seed).pairs()
    model = load(spec.models[0], device)
    settings: dict[str, Any] = {"faithfulness": spec.faithfulness, "controls": spec.controls}
    settings |= {"metric": metric, "seed": seed}
    if out:
        for name in _FILES:
            files.check_writable(out / name)
    with files.sole_use(out, "search for a circuit") if out else nullcontext():
        if out and not force:
            _refuse_other_circuit(out, search_hash(model, [pairs], **settings))
        with progress_bar() as progress:
            found = interventions.find_circuit(model, pairs, progress=progress, **settings)
        if out:
            _write(found, out)
    if as_json:
        print(found.to_json())
        return
    _print(found)
    if out:
        print(f"In {out}: {', '.join(_FILES)}")


def _analyse(
    spec: "AnalysisSpec", out: Path | None, as_json: bool, device: str | None, force: bool
) -> None:
    from workbench.sweeps.grid import sweep

    with TemporaryDirectory() as scratch, progress_bar() as progress:
        table = sweep(spec, out or scratch, device=device, progress=progress, force=force)
    if len(errors := table["error"].dropna()):
        _kind, _, message = errors.iloc[0].partition(": ")
        raise InputError(message)
    if as_json:
        print_json(records(table))
        return
    print_sweep(table)
    if out:
        print(f"Results: {out / 'results.csv'} and results.parquet")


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
    from workbench.interventions.pairs import require_within_limits
    from workbench.sweeps.analysis import AnalysisSpec

    require_within_limits(n_pairs, n_context)
    run_plugins(plugin)
    axes = {"analyses": analysis, "models": model, "vary": vary, "tasks": task, "seeds": seed}
    axes |= {"metrics": metric, "sites": site, "layers": layer}
    settings = {
        **{key: [value] for key, value in axes.items() if value is not None},
        "paths": [[node.strip() for node in nodes.split(",")] for nodes in path or []],
        "faithfulness": faithfulness,
        "against": against,
        "reverse": reverse,
        "controls": controls,
        "n_pairs": n_pairs,
        "n_context": n_context,
    }
    run = _find if analysis == "circuit" else _analyse
    run(AnalysisSpec.parse(settings, "options"), out, as_json, device, force)
