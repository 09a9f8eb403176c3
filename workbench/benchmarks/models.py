"""The PFNs' accuracy, and what ridge probes read from them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from workbench.benchmarks import Measurement, Settings, measured, spectral
from workbench.core.statistics import mean_interval
from workbench.models.checkpoints import load
from workbench.models.training import evaluate
from workbench.paper.attention.scoring import exact_scores
from workbench.probing.controls import MODEL
from workbench.probing.study import ProbeStudy, Reading
from workbench.tasks import TaskSet

MODELS = ("dva", "dva-paper")
_PAPER_MSE = 2.3e-4
PROBE_TARGETS = {"frequency": 0.99, "two-frequencies": 0.96, "two-with-amplitudes": 0.5}


def accuracy(settings: Settings) -> Iterator[Measurement]:
    for peaks in (1, 2, 4):
        tasks = TaskSet(
            prior="spectral-mixture",
            options={"peaks": (peaks, peaks)},
            n_tasks=settings.size(2000, 10),
            n_context=100,
            n_query=50,
            spacing="random",
            draw="exact",
            seed=9000 + peaks,
        )
        targets = {"dva": _PAPER_MSE}
        for name in (*MODELS, "vanilla", spectral.FLAGSHIP):
            settings.progress(f"{name}, {peaks} peaks", peaks, 4)
            mse, _ = evaluate(load(name), tasks)
            if name == "dva":
                targets[spectral.FLAGSHIP] = mse.mean()
            target = targets.get(name)
            yield measured(f"{name}, {peaks} peaks: mean MSE", mean_interval(mse), at_most=target)
            yield measured(f"{name}, {peaks} peaks: median MSE", float(np.median(mse)))
        exact = exact_scores(tasks)["gp_mse"].to_numpy()
        yield measured(f"exact GP, {peaks} peaks: mean MSE", mean_interval(exact))


def probes(settings: Settings) -> Iterator[Measurement]:
    for name in MODELS:
        for task, least in PROBE_TARGETS.items():
            tasks = TaskSet(prior=task, n_tasks=settings.size(2000, 30))
            study = ProbeStudy(name, tasks, progress=settings.progress)
            table = study.compare([Reading(site="h"), Reading(site="v")])
            for row in table[table["target"] == "all"].itertuples():
                bounds = {"at_least": least} if (row.site, row.source) == ("h", MODEL) else {}
                if (row.site, row.source, task) == ("v", MODEL, "frequency"):
                    bounds = {"at_most": 0.3}
                if row.site == "h" or row.source == MODEL:
                    label = f"{name}, {task}: R² from {row.site.upper()}, {row.source}"
                    yield measured(label, (row.r2, row.r2_low, row.r2_high), "", **bounds)


def amplitudes(settings: Settings) -> Iterator[Measurement]:
    """Standardising y leaves only the amplitudes' ratio, which caps what any probe can read."""
    tasks = TaskSet(prior="two-with-amplitudes", n_context=2)
    params = tasks.batch(0, settings.size(20_000, 500)).params
    ratio = pd.qcut(params["a1"] / params["a2"], 50)
    best = pd.Series(params["a1"]).groupby(ratio, observed=True).transform("mean")
    yield measured(
        "ceiling: R² for an amplitude, given the exact ratio", r2_score(params["a1"], best)
    )
    for name in MODELS:
        study = ProbeStudy(name, TaskSet(prior="amplitude-ratio", n_tasks=settings.size(2000, 30)))
        score = study.run(Reading(pooling="mean+std"), controls=()).score
        yield measured(
            f"{name}: R² for the log ratio, mean+std pooling", (score.r2, score.low, score.high)
        )


PARTS = {
    "accuracy": accuracy,
    "inference": spectral.inference,
    "long-contexts": spectral.long_contexts,
    "crowded-x": spectral.crowded_x,
    "crowded-decoding": spectral.crowded_decoding,
    "band-edits": spectral.band_edits,
    "probes": probes,
    "amplitudes": amplitudes,
}
