"""Do two layers hold the same thing? CKA between them, and a probe moved from one to the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import pandas as pd

import probes
from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import as_input_errors
from workbench.core.progress import Progress, in_notebook
from workbench.core.threads import one_thread
from workbench.models.activations.collection import collect
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.twins import TWIN, twin_or_reason
from workbench.probing.controls import MODEL
from workbench.probing.study import ProbeStudy, Reading
from workbench.tasks import TaskSet, as_tasks
from workbench.tasks.questions import only


@dataclass(frozen=True, eq=False, repr=False)
class _ByLayers(Result):
    _rows: pd.DataFrame
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """A row for each source, layer and other_layer."""
        table = self._rows.copy()
        table.attrs["notes"] = self.notes
        return table

    def __repr__(self) -> str:
        value = self._rows.columns[3]
        wide = self._rows.pivot_table(value, ["source", "layer"], "other_layer", sort=False)
        return "\n".join([value, wide.round(2).to_string(), *self.notes])


@dataclass(frozen=True, eq=False, repr=False)
class LayerSimilarity(_ByLayers):
    """Linear CKA between each layer of one model and each of another, or of the same one."""

    names: tuple[str, str] = ("the model", "the other")

    def plot(self) -> Any:
        from workbench.probing import plots

        return plots.similarity_figure(self.table(), *self.names)


class ProbeTransfer(_ByLayers):
    """The score of a probe that was trained on `layer`, when it reads `other_layer`."""

    def plot(self) -> Any:
        from workbench.probing import plots

        return plots.transfer_figure(self.table())


def _layers(model: Hooked, tasks: TaskSet, site: str, progress: Progress) -> list[Array]:
    found = collect(model, tasks, model.layer_hooks(site), tasks.usual_pooling, progress=progress)
    return [values.reshape(len(values), -1) for values in found.arrays.values()]


@one_thread()
def layer_similarity(
    model: Model,
    tasks: TaskSet | str = "frequency",
    other: Model | None = None,
    site: str = "h",
    *,
    controls: bool = True,
    progress: Progress = in_notebook,
) -> LayerSimilarity:
    """CKA between all layers of `model` and all of `other`, or of itself: the column cka.

    Any two networks that read the same data are somewhat alike, so the control puts the untrained
    twin in the place of `other`.
    """
    tasks, first = as_tasks(tasks), as_model(model)
    second = first if other is None else as_model(other)
    twin, reason = twin_or_reason(second) if controls else (None, "")
    own, rows = _layers(first, tasks, site, progress), []
    for source, network in ({MODEL: second} | ({TWIN: twin} if twin else {})).items():
        theirs = own if network is first else _layers(network, tasks, site, progress)
        with as_input_errors():
            for (layer, a), (other_layer, b) in product(enumerate(own), enumerate(theirs)):
                rows.append((source, layer, other_layer, probes.cka(a, b)))
    name = "the model" if isinstance(model, Hooked) else str(model)
    other_name = "the other" if isinstance(other, Hooked) else str(other or name)
    table = pd.DataFrame(rows, columns=["source", "layer", "other_layer", "cka"])
    return LayerSimilarity(table, (reason,) if reason else (), (name, other_name))


@one_thread()
def probe_transfer(
    model: Model,
    tasks: TaskSet | str = "frequency",
    site: str = "h",
    *,
    targets: Sequence[str] | None = None,
    controls: bool = True,
    progress: Progress = in_notebook,
) -> ProbeTransfer:
    """A ridge probe trained on each layer and tested on every layer, beside the twin's.

    A high score off the diagonal means that two layers hold the label in the same directions.
    """
    study = ProbeStudy(model, tasks, targets, progress=progress)
    question = only(study.questions, "A transfer")
    sources, notes = study.available([TWIN] if controls else [], question)
    readings = [Reading(site=site, layer=layer) for layer in study.model.layers]
    study.prefetch(readings, sources)
    rows = []
    for source in (MODEL, *sources):
        features = [study.features(reading, source) for reading in readings]
        with as_input_errors():
            scores = probes.transfer(features, study.labels, None, study.split, study.tasks.seed)
        rows += [
            {"source": source, "layer": layer, "other_layer": other_layer, **score.columns()}
            for layer, own in enumerate(scores)
            for other_layer, score in enumerate(own)
        ]
    return ProbeTransfer(pd.DataFrame(rows), notes)
