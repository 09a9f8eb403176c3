"""How Chronos continues a season. Heads are chosen on other tasks than they are tested on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from workbench import interventions
from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.forecasts import m4_sets
from workbench.benchmarks.plain_chronos import CHRONOS_2, speed
from workbench.core.statistics import mean_interval
from workbench.core.words import counted
from workbench.decoders.loading import load_decoder
from workbench.interventions.circuits.names import head_name
from workbench.interventions.losses import MODEL, LossRises
from workbench.kernels.exact import Prediction, posterior
from workbench.models.hooked import Hooked
from workbench.models.registry import loaded
from workbench.paper.evaluation.comparison import BLIND, TRUE, gap_closed
from workbench.tasks import TaskSet
from workbench.tasks.priors.gaussian import blind_kernel

_MODELS = {
    "Chronos-2": CHRONOS_2,
    "Bolt-small": "chronos:amazon/chronos-bolt-small",
    "Bolt-tiny": "chronos:amazon/chronos-bolt-tiny",
}
_SERIES = {
    "motifs": TaskSet(prior="motifs", n_context=256),
    "aligned motifs": TaskSet(prior="motifs", n_context=256, options={"multiple_of": 16}),
    "seasons": TaskSet(prior="seasons", n_context=256),
}
_ABLATED_SHARE = 0.15
_N_NAMED = 4
_FRESH = 1
"""The seed of the tasks that are reported on. Heads are ranked on those of seed 0."""
_DECODERS = {
    "decoded from Chronos-2": "chronos-2",
    "decoded from its twin": "chronos-2-twin",
    "decoded from a periodogram": "chronos-2-periodogram",
}
_GAP_TARGETS = {1: 75, 2: 55, 4: 30}
_NOISE_STD = 0.1


def _scores(name: str, settings: Settings) -> Any:
    """Bolt's heads are ranked on the easier motifs, whose periods are whole patches."""
    tasks = _SERIES["motifs" if name == "Chronos-2" else "aligned motifs"]
    model = loaded(_MODELS[name])
    return interventions.head_scores(model, tasks, settings.size(32, 2), controls=False)


def _top_heads(scores: Any) -> list[str]:
    ranked = scores.ranked("copying")
    return ranked[: int(_ABLATED_SHARE * len(ranked))]


def _ratios(label: str, found: LossRises, item: Any, **bounds: Any) -> Iterator[Measurement]:
    for source, own in found.edited:
        if own == item:
            name = "chosen" if source == MODEL else source
            wanted = bounds if source == MODEL else {}
            yield measured(f"{label}: {name}", found.ratio(item, source), "×", **wanted)


def copying(settings: Settings) -> Iterator[Measurement]:
    n_tasks = settings.size(32, 2)
    for name in list(_MODELS)[-settings.size(3, 1) :]:
        model, scores = loaded(_MODELS[name]), _scores(name, settings)
        heads, table = _top_heads(scores), scores.table()
        table.index = list(map(head_name, table["layer"], table["head"]))
        for head, row in table.loc[heads[:_N_NAMED]].iterrows():
            excess = row.copying - row.copying_null, row.copying_low, row.copying_high
            yield measured(f"{name}: {head}, copying over its null", excess)
        for kind, tasks in _SERIES.items():
            settings.progress(f"{name}, {kind}", 0, 1)
            found = interventions.ablate(model, tasks, heads=heads, n_tasks=n_tasks, seed=_FRESH)
            label, is_target = f"{name}, {kind}", (name, kind) == ("Chronos-2", "motifs")
            yield measured(f"{label}: MSE intact", mean_interval(found.intact[MODEL]))
            yield from _ratios(label, found, len(heads), at_least=3 if is_target else None)


def _hourly_tasks(settings: Settings) -> TaskSet:
    pasts = m4_sets(settings)[0].pasts
    return TaskSet.from_series(pasts, periods=(24,), n_context=256, n_query=16)


def hourly(settings: Settings) -> Iterator[Measurement]:
    """M4's hourly series: half of them rank the heads, and the other half is reported on."""
    name = "Bolt-tiny" if settings.quick else "Chronos-2"
    model, tasks = loaded(_MODELS[name]), _hourly_tasks(settings)
    first, second = tasks.apart(0.5) if not settings.quick else (tasks, tasks)
    size: Any = {"n_tasks": settings.size(40, 2)}
    own = interventions.head_scores(model, first, controls=False, **size)
    needed = interventions.prune_heads(model, first, sizes=[1], controls=False, **size).order
    count = int(_ABLATED_SHARE * len(needed))
    chosen = {
        "the motifs' copying heads": _top_heads(_scores(name, settings)),
        "heads that attend whole days back": _top_heads(own),
        "heads that attend to the latest points": own.ranked("recent")[:count],
        "the most needed heads": needed[:count],
    }
    for index, (kind, heads) in enumerate(chosen.items()):
        settings.progress(kind, index, len(chosen))
        found = interventions.ablate(model, second, heads=heads, controls=not index, **size)
        yield from _ratios(f"without {kind}", found, count)
    yield measured("intact: MSE", mean_interval(found.intact[MODEL]))
    layers = pd.Series(needed[:count]).str.extract(r"L(\d+)")[0].astype(int)
    for layer, heads_there in layers.value_counts().sort_index().items():
        yield measured(f"the most needed heads: in layer {layer}", heads_there)
    skipped = interventions.layer_surgery(model, second, controls=False, **size)
    for layer in model.layers:
        yield measured(f"skipping: layer {layer}", skipped.ratio(layer), "×")
    yield from _rules("M4 hourly", model, second, size["n_tasks"])


def _rules(label: str, model: Hooked, tasks: TaskSet, n_tasks: int) -> Iterator[Measurement]:
    table = interventions.compare_rules(model, tasks, n_tasks, _FRESH, controls=False).table()
    for row in table.to_dict("records"):
        for name in ("loss", "agreement", "response"):
            ends = row[name], row[f"{name}_low"], row[f"{name}_high"]
            yield measured(f"{label}, {row['source']}: {name}", ends)


def behaviour(settings: Settings) -> Iterator[Measurement]:
    names = list(_MODELS)[-settings.size(3, 1) :]
    model = loaded(_MODELS[names[0]])
    for kind in ("motifs", "seasons"):
        yield from _rules(kind, model, _SERIES[kind], settings.size(24, 2))
    seasons = _SERIES["seasons"].replace(n_context=128)
    lens = interventions.tuned_lens(model, seasons, settings.size(400, 8), controls=False)
    for row in lens.table().itertuples():
        source = "tuned lens" if row.source == MODEL else row.source
        yield measured(f"{source}: layer {row.layer}", (row.loss, row.low, row.high))
    for name in names:
        sweep = interventions.tone_sweep(loaded(_MODELS[name]), n_phases=2, controls=False)
        is_whole = (sweep.frequencies * sweep.patch_size) % 1 == 0
        for kind, own in (("repeat with each patch", is_whole), ("do not", ~is_whole)):
            kept = sweep.kept[MODEL][own].mean(1)
            yield measured(f"{name}: amplitude kept of tones that {kind}", mean_interval(kept))


def _nll_of(kernels: list[Any], noises: Any, batch: Any) -> list[float]:
    tasks = zip(kernels, batch.x, batch.y, batch.x_query, noises, batch.y_query, strict=True)
    return [posterior(*task).nll(y_query).mean() for *task, y_query in tasks]


def decoder(settings: Settings) -> Iterator[Measurement]:
    """96 even points of the paper's prior, and the next 48. No decoder is told the noise."""
    n_tasks = settings.size(300, 2)
    shown = list(_DECODERS.items())[-settings.size(3, 1) :]
    decoders = {label: load_decoder(name).ignoring_fast_cycles() for label, name in shown}
    for peaks, target in _GAP_TARGETS.items():
        options = {"peaks": (peaks, peaks), "noise": (_NOISE_STD, _NOISE_STD)}
        drawing: Any = {"spacing": "ahead", "draw": "exact", "seed": 7900 + peaks}
        tasks = TaskSet(
            prior="spectral-mixture", options=options, n_context=96, n_query=48, **drawing
        )
        batch = tasks.batch(0, n_tasks)
        nll = pd.DataFrame({TRUE: _nll_of(batch.kernels, batch.noise_std, batch)})
        nll[BLIND] = _nll_of([blind_kernel()] * n_tasks, batch.noise_std, batch)
        for label, one in decoders.items():
            kernels = one.decode_many(batch.x, batch.y, progress=settings.progress)
            nll[label] = _nll_of(kernels, [kernel.noise_std for kernel in kernels], batch)
        own: Prediction = loaded(CHRONOS_2).predict(batch.x, batch.y, batch.x_query)
        nll["Chronos-2's own forecast"] = np.mean(own.nll(batch.y_query), axis=1)
        for label in nll.columns[2:]:
            least = target if label == next(iter(_DECODERS)) else None
            yield measured(f"{label}: {counted(peaks, 'peak')}", gap_closed(nll, label), "%", least)


PARTS = {
    "copying": copying,
    "hourly": hourly,
    "behaviour": behaviour,
    "decoder": decoder,
    "speed": speed,
}
