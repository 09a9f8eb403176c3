"""Training an autoencoder from the activation store. A run with a folder can be resumed."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors import torch as safetensors
from torch import Tensor

from probes.sparse import TopKTraining, require_within_limits
from workbench.core import files
from workbench.core.errors import InputError, Setting, as_input_errors
from workbench.core.memory import require_memory
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import digest
from workbench.models import checkpoints
from workbench.models.activations.collection import all_rows, collect_rows
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.twins import twin_or_reason
from workbench.probing.features.autoencoder import (
    KIND,
    REPORT_FILE,
    Autoencoder,
    load_autoencoder,
    refuse_other_checkpoint,
)
from workbench.probing.features.dictionaries import Sparse
from workbench.probing.features.recipe import (
    AutoencoderRecipe,
    report_tasks,
    tasks_for,
    training_tasks,
)
from workbench.tasks import TaskSet
from workbench.tasks.data import SeriesData
from workbench.tasks.signatures import signature

RUN_FILE, RUN_KIND = "run.json", "autoencoder-run"
SOURCES = ("model", "twin")
_STEPS_BETWEEN_SAVES, _STEPS_BETWEEN_REPORTS = 500, 20
_BYTES_PER_SCORE = 24
"""Each feature's score in each row of a batch, with its copies and their gradients."""
_SAME_ACTIVATIONS = 1e-3
"""How far their mean may move between two starts, in typical lengths of a row."""


def _state_file(folder: Path, source: str) -> Path:
    return folder / f"{source}-state.safetensors"


@dataclass(frozen=True)
class _Run:
    recipe: AutoencoderRecipe
    hook: str
    folder: Path | None
    progress: Progress

    def _resume(self, training: TopKTraining, sparse: Sparse, path: Path) -> None:
        try:
            state = safetensors.load(files.read_bytes(path))
            training.restore(state)
            moved = (state["baseline"] - sparse.baseline).norm(dim=1).max()
        except (SafetensorError, KeyError, RuntimeError):
            raise InputError(f"{path} is damaged. Delete it to train from the start.") from None
        if moved > _SAME_ACTIVATIONS * sparse.scale:
            raise InputError(
                f"The activations have changed since {path} was written. To start afresh, give ",
                Setting("force", True),
                ".",
            )

    def untrained(self, model: Hooked) -> tuple[Sparse, Tensor]:
        """An autoencoder for the model's site, and the standardised rows that it is to learn."""
        recipe = self.recipe
        tasks = tasks_for(model, training_tasks(recipe.tasks))
        # Each row of a frequency stream has its own embedding, which says nothing of the data.
        by_row = model.rows(self.hook) == "frequencies"
        if isinstance(tasks.data, SeriesData) and not by_row:  # whose rows may differ in number
            stored = all_rows(model, tasks, self.hook, self.progress)[:, None]
        else:
            stored = collect_rows(model, tasks, self.hook, progress=self.progress)
        sparse = Sparse.untrained(stored, by_row, recipe.n_features, recipe.k, recipe.seed)
        return sparse, sparse.standardised(torch.from_numpy(np.array(stored))).flatten(0, 1)

    def train(self, model: Hooked, source: str) -> Sparse:
        recipe = self.recipe
        sparse, rows = self.untrained(model)
        network = sparse.network.to(model.device)
        training = TopKTraining(
            network, recipe.steps, recipe.batch_size, recipe.learning_rate, recipe.seed
        )
        path = _state_file(self.folder, source) if self.folder else None
        if path and path.exists():
            self._resume(training, sparse, path)
        while training.done < recipe.steps:
            training.step(rows)
            is_last = training.done == recipe.steps
            if path and (is_last or training.done % _STEPS_BETWEEN_SAVES == 0):
                state = training.state() | {"baseline": sparse.baseline}
                files.write_bytes(path, safetensors.save({k: v.cpu() for k, v in state.items()}))
            if is_last or training.done % _STEPS_BETWEEN_REPORTS == 0:
                self.progress(f"training on the {source}", training.done, recipe.steps)
        return sparse


def _saved_recipe(folder: Path) -> AutoencoderRecipe | None:
    """`Autoencoder.save` may have put another autoencoder where a run ended."""
    path = folder / checkpoints.CONFIG_FILE
    if not path.exists():
        return None
    return AutoencoderRecipe.parse(files.read_versioned(path, KIND)["config"]["recipe"], path)


def _claim(folder: Path, recipe: AutoencoderRecipe, model: Hooked, force: bool) -> None:
    """Make `folder` this run's, unless it holds another."""
    identity = {"recipe": recipe.plain(), "model_hash": checkpoints.fingerprint(model)}
    if recipe.tasks.is_own_prior:
        identity["prior"] = digest(signature(recipe.tasks))
    record = folder / RUN_FILE
    refuse_other_checkpoint(folder)
    made = [folder / checkpoints.WEIGHTS_FILE, folder / checkpoints.CONFIG_FILE]
    made += [folder / REPORT_FILE, *(_state_file(folder, source) for source in SOURCES)]
    if force:
        record.unlink(missing_ok=True)  # first, so that no stop leaves a part to be resumed
        for path in made:
            path.unlink(missing_ok=True)
    elif any(path.exists() for path in made):
        before = files.read_versioned(record, RUN_KIND) if record.exists() else {}
        if "recipe" in before:  # so that a setting added by a later release has its default
            before["recipe"] = AutoencoderRecipe.parse(before["recipe"], record).plain()
        if before != identity or _saved_recipe(folder) not in (None, recipe):
            raise InputError(
                f"{folder} holds an autoencoder of another recipe, model or prior. Choose another "
                "folder, or give ",
                Setting("force", True),
                ".",
            )
    elif not files.is_ours(record, RUN_KIND):
        files.refuse_foreign([record])
    files.write_versioned(record, RUN_KIND, identity)


def run_recipe(
    recipe: AutoencoderRecipe,
    model: Hooked,
    folder: Path | None = None,
    force: bool = False,
    progress: Progress = in_notebook,
) -> Autoencoder:
    """With a folder, it also measures the report, and saves both there."""
    hook = model.hook_at(recipe.site, recipe.layer)
    with as_input_errors():
        require_within_limits(recipe.n_features, recipe.batch_size)
    n_bytes = _BYTES_PER_SCORE * recipe.n_features * recipe.batch_size
    require_memory(n_bytes, "A step of training", "Use fewer features or a smaller batch.")
    report_tasks(recipe.tasks)  # refuses data that leaves none for a report
    twin = twin_or_reason(model)[0] if recipe.controls else None
    sources = {"model": model} | ({"twin": twin} if twin else {})
    run = _Run(recipe, hook, folder, progress)
    if folder and force:
        run.untrained(model)  # refuses a site that cannot be learnt, before anything is deleted
    with files.sole_use(folder, "training run") if folder else nullcontext():
        if folder:
            _claim(folder, recipe, model, force)
        if folder and files.is_ours(folder / checkpoints.CONFIG_FILE, KIND):
            autoencoder = load_autoencoder(folder, model, recipe.tasks)
        else:
            trained = {source: run.train(network, source) for source, network in sources.items()}
            autoencoder = Autoencoder(model, hook, recipe, trained["model"], trained.get("twin"))
        if folder and not (folder / REPORT_FILE).exists():
            autoencoder.save(folder, progress)
            for source in SOURCES:
                _state_file(folder, source).unlink(missing_ok=True)
    return autoencoder


def train_autoencoder(
    model: Model,
    site: str = "h",
    layer: int | None = None,
    tasks: TaskSet | None = None,
    *,
    out: str | Path | None = None,
    force: bool = False,
    progress: Progress = in_notebook,
    **settings: Any,
) -> Autoencoder:
    """Train a top-k sparse autoencoder on a site, and one on the untrained twin as its control.

    `settings` are n_features, k, steps, batch_size, learning_rate, seed and controls. With `out`,
    it is saved there with its report, and the same call resumes a run that was stopped.
    """
    hooked = as_model(model)
    name = None if isinstance(model, Hooked) else str(model)
    values: dict[str, Any] = {"model": name, "site": site, "layer": layer, **settings}
    if tasks is not None:
        values["tasks"] = tasks
    recipe = AutoencoderRecipe.parse(values)
    return run_recipe(recipe, hooked, None if out is None else Path(out), force, progress)
