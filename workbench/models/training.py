"""Training a PFN on a prior."""

from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.files import check_writable, read_versioned, refuse_foreign
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import Spec, digest
from workbench.core.tables import write_csv
from workbench.models.checkpoints import (
    CARD_FILE,
    CARD_PAGE,
    CONFIG_FILE,
    SNAPSHOTS_FOLDER,
    WEIGHTS_FILE,
    build,
    fingerprint,
    load,
    locate,
    resolve_device,
    save_model,
    write_card,
)
from workbench.models.loop import STATE_FILE, History, Schedule, fit
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.model import HookedPFN
from workbench.tasks import TaskSet

CURVE_FILE = "curve.csv"
VALIDATION_SEED_OFFSET = 1_000_003
_VALIDATION_BATCHES = 16


class Objective(Spec):
    """How each query's NLL counts in training. The defaults give the plain mean."""

    soft_cap: PositiveFloat | None = None
    """Beyond this many nats the loss grows logarithmically, so one miss cannot swamp a step."""
    std_power: NonNegativeFloat = 0.0
    """Weighs each query by its predicted deviation to this power.

    Plain NLL pulls hardest where the model is already sure, which starves forecasts. The weight
    is not differentiated and never sees the answer, so the best prediction stays the same.
    """

    def __call__(self, nll: Tensor, std: Tensor) -> Tensor:
        if self.soft_cap is not None:
            excess = (nll - self.soft_cap).clamp(min=0)
            nll = nll - excess + excess.log1p()
        if not self.std_power:
            return nll.mean()
        weights = std.detach().clamp(max=1) ** self.std_power
        return (weights * nll).mean() / weights.mean()


_PLAIN_NLL = Objective()


class ModelRecipe(Spec):
    """The contents of a PFN's TOML config."""

    kind: Literal["model"] = "model"
    name: str
    description: str = ""
    model: ModelConfig = ModelConfig()
    start_from: str | None = None
    """A shipped name or a folder, whose weights training starts from. They must fit `model`."""
    trains: Literal["all", "crowding"] = "all"
    """`crowding` trains only spectral attention's corrections for crowded x."""
    tasks: TaskSet
    schedule: Schedule
    objective: Objective = _PLAIN_NLL
    snapshots: tuple[PositiveInt, ...] = ()
    """Steps at which to keep a checkpoint, under `steps/`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.tasks.n_query == 0:
            raise ValueError("tasks.n_query must be positive: the loss is taken at the queries")
        if self.trains == "crowding":
            is_spectral = self.model.attention == "spectral"
            if not (is_spectral and self.start_from and self.tasks.spacing == "crowded"):
                raise ValueError(
                    "trains = 'crowding' needs spectral attention, start_from and crowded spacing"
                )
        if not all(map(self.model.takes, np.atleast_1d(self.tasks.n_inputs))):
            raise ValueError(
                "tasks.n_inputs must equal model.n_inputs, or with relevance attention "
                "not exceed it"
            )
        return self


@torch.no_grad()
def evaluate(model: HookedPFN, tasks: TaskSet) -> tuple[Array, Array]:
    """Each task's MSE against the noise-free function, and its NLL against noisy targets."""
    mse, nll = [], []
    for batch in tasks.batches():
        out = model.run_batch(batch)
        mean = model.moments(out, batch.y)[0].cpu().numpy()
        mse.append(((mean - batch.f_query) ** 2).mean(1))
        nll.append(model.nll(out, batch.y, batch.y_query).mean(1).cpu().numpy())
    return np.concatenate(mse), np.concatenate(nll)


def loss_on(
    model: HookedPFN, tasks: TaskSet, step: int, objective: Objective = _PLAIN_NLL
) -> Tensor:
    batch = tasks.batch(step)
    out = model.run_batch(batch)
    return objective(model.nll(out, batch.y, batch.y_query), model.spread(out))


def learning_curve(history: History, n_points: int = 15) -> pd.DataFrame:
    """Mean loss over equal runs of steps. No task is drawn twice, so it is a held-out figure."""
    steps = pd.DataFrame({"cpu_minutes": history.cpu_minutes, "nll": history.loss})
    return steps.groupby(steps.index * n_points // len(steps)).mean().round(4)


def check_run_folder(folder: Path, force: bool = False) -> None:
    """Refuse, before training, a folder in which the checkpoint would replace other files."""
    outputs = [folder / name for name in (WEIGHTS_FILE, CURVE_FILE, CARD_FILE, CARD_PAGE)]
    for path in outputs:
        check_writable(path)
    # `fit` decides about a folder that holds a run or a checkpoint.
    if not (force or (folder / STATE_FILE).exists() or (folder / CONFIG_FILE).exists()):
        refuse_foreign(outputs)


def _write_card(model: HookedPFN, recipe: ModelRecipe, history: History, folder: Path) -> None:
    tasks = recipe.tasks
    held_out = tasks.replace(
        seed=tasks.seed + VALIDATION_SEED_OFFSET,
        n_tasks=_VALIDATION_BATCHES * tasks.batch_size,
        beyond=0.0,
        n_classes=(0,),
    )
    mse, nll = evaluate(model, held_out)
    facts: dict[str, Any] = {
        "attention": recipe.model.attention,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "seed": recipe.model.seed,
        "tasks_seen": len(history.loss) * tasks.batch_size,
        "cpu_minutes": round(history.cpu_minutes[-1], 1),
    }
    start = recipe.start_from and locate(recipe.start_from, "model") / CARD_FILE
    if start and start.exists():  # a snapshot has no card
        earlier = read_versioned(start, "card", "facts")["facts"]
        for name in ("tasks_seen", "cpu_minutes"):
            facts[f"{name}_in_all"] = round(
                facts[name] + earlier.get(f"{name}_in_all", earlier[name]), 1
            )
    validation = {
        "mean MSE, fresh tasks of the training prior": float(mse.mean()),
        "median MSE": float(np.median(mse)),
        "mean NLL": float(nll.mean()),
    }
    write_card(folder, recipe.plain(), facts, validation)


def _starting_model(recipe: ModelRecipe) -> HookedPFN:
    model = build(recipe.model)
    if recipe.start_from is None:
        return model
    source = load(recipe.start_from, "cpu")
    # Corrections belong to the weights that they were trained on, so they start afresh.
    corrections = source.corrections()
    weights = {k: v for k, v in source.state_dict().items() if k not in corrections}
    try:
        model.load_state_dict(weights)
    except RuntimeError:
        raise InputError(
            f"The weights of {recipe.start_from!r} do not fit this recipe's model. "
            f"Its own settings are {source.cfg.identity()}."
        ) from None
    if recipe.trains == "crowding":
        model.requires_grad_(False).add_corrections()
    return model


def _run_key(recipe: ModelRecipe, start: HookedPFN) -> str:
    """A run resumes only with the same settings, and from the same weights."""
    start_from = recipe.start_from and fingerprint(start)
    return digest(recipe.replace(description="", start_from=start_from).identity())


def train_model(
    recipe: ModelRecipe, folder: Path, device: str | None = None, progress: Progress = in_notebook
) -> HookedPFN:
    """Train or resume in `folder`, and leave the checkpoint and its card there."""
    model = _starting_model(recipe).to(resolve_device(device))
    tasks = recipe.tasks
    if model.domain:
        model.domain = tasks.domain

    def snapshot(step: int) -> None:
        if step in recipe.snapshots:
            save_model(model, folder / SNAPSHOTS_FOLDER / str(step))

    run_key = _run_key(recipe, model)
    loss_at = partial(loss_on, model, tasks, objective=recipe.objective)
    history = fit(model, loss_at, recipe.schedule, folder, run_key, progress, snapshot, [tasks])
    save_model(model, folder)
    write_csv(learning_curve(history), folder / CURVE_FILE)
    _write_card(model, recipe, history, folder)
    return model.requires_grad_(False)
