"""One run of `workbench figures`: its options, its shared results, and what each item drew on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import plotly.graph_objects as go
from pydantic import Field

from workbench.core.plotting.layout import COLUMN_WIDTHS_PX, combine
from workbench.core.progress import Progress, silent
from workbench.core.specs import Spec
from workbench.decoders.base import Decoder
from workbench.decoders.loading import as_decoder
from workbench.models.checkpoints import fingerprint
from workbench.models.hooked import Hooked
from workbench.models.registry import load
from workbench.paper.attention.experiments import read_experiment, run_experiment, shortened
from workbench.paper.attention.results import SHIPPED_RESULTS, Results, read_results

_Function = TypeVar("_Function", bound=Callable[..., Any])
Sources = dict[tuple[str, str], Any]
"""By ("models", name), a hash; by ("shipped_results", name), how they were made.

("computed", "") is there if anything was sampled in this run.
"""


class Options(Spec):
    model: str | None = None
    decoder: str | None = None
    seed: int = Field(0, ge=0, le=1_000_000)
    size: Literal["full", "quick", "tiny"] = "full"
    width: Literal["single", "double"] = "double"
    recompute: bool = False
    data: Path | None = None
    """For `recompute`: the folder of the real tables."""

    @property
    def width_px(self) -> int:
        return COLUMN_WIDTHS_PX[self.width]


@dataclass
class Run:
    options: Options
    out: Path
    progress: Progress = silent
    sources: Sources = field(default_factory=dict)
    """What the item now being built has used."""
    results: dict[Any, tuple[Any, Sources]] = field(default_factory=dict)

    def size(self, full: Any, quick: Any, tiny: Any) -> Any:
        self.sources["computed", ""] = True
        return {"full": full, "quick": quick, "tiny": tiny}[self.options.size]

    def seed(self, base: int) -> int:
        return base + 10_000 * self.options.seed

    def columns(self, double: int, single: int = 1) -> int:
        return double if self.options.width == "double" else single

    def panels(
        self, figures: dict[str, go.Figure], across: int = 2, height: int = 230
    ) -> go.Figure:
        """`across` to a row; at a single column's width, one, or two if there are many."""
        columns = self.columns(across, 1 + (len(figures) > 3))
        return combine(figures, columns, self.options.width_px, height)

    def model_name(self, usual: str) -> str:
        return self.options.model or usual

    def model(self, usual: str) -> Hooked:
        """The user's model, or else the shipped one that the item is usually drawn from."""
        return _model(self, self.model_name(usual))

    def shipped_model(self, name: str) -> Hooked:
        """For an item that is about this very model, whichever the user chose."""
        return _model(self, name)

    def decoder(self, name: str) -> Decoder:
        return _decoder(self, name)

    def note_shipped(self, name: str, command: str, versions: Any) -> None:
        self.sources["shipped_results", name] = {"command": command, "versions": versions}

    def experiment(self, name: str) -> Results:
        """An experiment's results: the shipped ones, unless told to recompute."""
        return _experiment(self, name)


def shared(compute: _Function) -> _Function:
    """Compute once for all the items of a run, and credit each with the sources."""

    @wraps(compute)
    def once(run: Run, *arguments: Any) -> Any:
        key = (compute.__module__, compute.__name__, *arguments)
        if key not in run.results:
            outer, run.sources = run.sources, {}
            try:
                run.results[key] = compute(run, *arguments), run.sources
            finally:
                run.sources = outer
        value, sources = run.results[key]
        run.sources.update(sources)
        return value

    return cast(_Function, once)


@shared
def _model(run: Run, name: str) -> Hooked:
    model = load(name)
    run.sources["models", name] = fingerprint(model)
    return model


@shared
def _decoder(run: Run, name: str) -> Decoder:
    decoder = as_decoder(name).ignoring_fast_cycles()
    run.sources["models", name] = fingerprint(decoder)
    run.sources["models", decoder.cfg.model] = decoder.cfg.model_hash
    return decoder


@shared
def _experiment(run: Run, name: str) -> Results:
    folder, options = SHIPPED_RESULTS / name, run.options
    if options.recompute:
        folder, spec = run.out / "recomputed" / f"{name}-{options.size}", read_experiment(name)
        spec = spec if options.size == "full" else shortened(spec)
        run_experiment(spec, folder, data=options.data, progress=run.progress)
    results = read_results(folder)
    record = results.record
    run.sources.update({("models", model): key for model, key in record["models"].items()})
    if not options.recompute:
        run.note_shipped(name, record["command"], record["versions"])
    return results
