"""A trained autoencoder at one site of one model, and its folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.results import Result
from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError
from workbench.core.files import is_ours
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import Spec
from workbench.kernels.exact import Prediction
from workbench.kernels.spectra import periodogram
from workbench.models import checkpoints
from workbench.models.activations.collection import read_rows
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.twins import twin_or_reason
from workbench.probing.features.dictionaries import Sparse, hook_function
from workbench.probing.features.examples import Example, Task, TopExamples, report_task
from workbench.probing.features.measuring import measure
from workbench.probing.features.quantities import point_rows
from workbench.probing.features.recipe import (
    MIN_REPORT_TASKS,
    REPORT_TASKS,
    AutoencoderRecipe,
    in_two_halves,
    report_tasks,
    tasks_for,
)
from workbench.probing.features.report import KIND as REPORT_KIND
from workbench.probing.features.report import (
    TWINS_AUTOENCODER,
    FeatureReport,
    read_report,
    write_report,
)
from workbench.tasks import TaskSet

Hook = tuple[str, Callable[[Tensor, Any], Tensor]]
KIND = "autoencoder"
REPORT_FILE = "report.json"


class _Config(Spec):
    recipe: AutoencoderRecipe
    hook: str
    model_hash: str


@dataclass(eq=False, repr=False)
class Autoencoder(Result):
    """Writes each row of `hook`'s activation as a sum of at most k features."""

    model: Hooked
    hook: str
    recipe: AutoencoderRecipe
    sparse: Sparse
    of_twin: Sparse | None
    """The control: the same recipe on the untrained twin."""
    _report: FeatureReport | None = None

    def __post_init__(self) -> None:
        for sparse in filter(None, (self.sparse, self.of_twin)):
            sparse.network.to(self.model.device).requires_grad_(False)
        if self._report:
            self._report = self._with_notes(self._report)

    @property
    def directions(self) -> Array:
        """[n_features, width], each of unit length."""
        return self.sparse.network.directions.cpu().numpy().copy()

    def encode(self, x: Any, y: Any, x_query: Any, periods: Sequence[float] = ()) -> Array:
        """[row, n_features] for one task, or [batch, row, n_features].

        y holds the numbers of classes if that of the autoencoder's own tasks did.
        """
        tasks = self.report().tasks if self._report else self.recipe.tasks
        n_classes = tasks_for(self.model, tasks).n_classes[0] if self.model.classifies else 0
        checked = [part.cpu().numpy() for part in self.model.task_tensors(x, y, x_query)]
        # A single input loses the axis that checking gave it.
        task = [part[..., 0] if part.shape[2:] == (1,) else part for part in checked]
        rows = read_rows(self.model, self.hook, task[0], task[1], task[2], periods, n_classes)
        codes = self.sparse.encode(rows).cpu().numpy()
        return codes[0] if np.ndim(y) == 1 else codes

    def splice(self) -> Hook:
        """For `with model.hooks([...])`: the site is replaced by its reconstruction."""
        return self.hook, hook_function(self.sparse.reconstruct)

    def steering(self, feature: int, factor: float) -> Hook:
        """A hook that multiplies one feature wherever it is active: 0 ablates it."""
        if feature not in range(self.recipe.n_features):
            last = self.recipe.n_features - 1
            raise InputError(f"There is no feature {feature}: they run from 0 to {last}.")
        if as_finite(factor, "factor").ndim:
            raise InputError("factor must be one number.")
        chosen = torch.tensor([int(feature)], device=self.model.device)
        edit = partial(self.sparse.steered, features=chosen, factor=float(factor))
        return self.hook, hook_function(edit)

    def report(
        self, tasks: TaskSet | None = None, progress: Progress = in_notebook
    ) -> FeatureReport:
        """How good it is, and what each feature stands for and does.

        By default on fresh tasks like those of training; that report is kept, and saved with it.
        """
        if tasks is None:
            self._report = self._report or self._measured(report_tasks(self.recipe.tasks), progress)
            return self._report
        tasks = self.recipe.replace(tasks=tasks).tasks  # with the recipe's checks
        return self._measured(in_two_halves(tasks, REPORT_TASKS) if tasks.data else tasks, progress)

    def _measured(self, tasks: TaskSet, progress: Progress) -> FeatureReport:
        if tasks.n_tasks < MIN_REPORT_TASKS:
            raise InputError(
                f"A report needs {MIN_REPORT_TASKS} tasks or more, not {tasks.n_tasks}."
            )
        return self._with_notes(
            measure(self.model, self.hook, self.sparse, self.of_twin, tasks, progress)
        )

    def on(self, tasks: TaskSet, progress: Progress = in_notebook) -> "Autoencoder":
        """The same autoencoder, with its report and its examples from these tasks."""
        return replace(self, _report=self.report(tasks, progress))

    @torch.no_grad()
    def _predict(self, task: Task, *hooks: Hook) -> Prediction:
        model, inputs = self.model, (task.x, task.y, task.x_query)
        told = model.told(task.periods, task.n_classes)
        with model.hooks(list(hooks)):
            if not told:
                return model.predict(*inputs)
            out = model(*inputs, **told)
        if not task.n_classes:
            return Prediction(*(own[0].cpu().numpy() for own in model.moments(out, task.y)))
        predicted = model.logits(model(*inputs, **told) if hooks else out).argmax(-1)
        probability = (-model.log_loss(out, predicted))[0].exp().cpu().numpy()
        return Prediction(probability, np.full_like(probability, np.nan))

    def _with_notes(self, report: FeatureReport) -> FeatureReport:
        """Why a twin that the recipe asks for is not in the report."""
        if not self.recipe.controls or TWINS_AUTOENCODER in set(report.comparison["dictionary"]):
            return report
        reason = twin_or_reason(self.model)[1]
        return replace(report, notes=(reason,) if reason else ())

    def example(self, feature: int, rank: int = 0, factor: float = 1.0) -> Example:
        """One of a feature's top tasks, predicted as it is and with the feature times `factor`."""
        top = self.report().feature(feature).examples
        if rank not in range(len(top)):
            raise InputError(f"rank must be from 0 to {len(top) - 1} for this feature, not {rank}.")
        task = report_task(self.report(), int(top["task"][rank]), self.model)
        plain = self._predict(task)
        activity = self.encode(task.x, task.y, task.x_query, task.periods)[:, int(feature)]
        along, places, backdrop = self._places(task, plain.mean, activity)
        unsteered = Example(
            feature=int(feature),
            factor=1,
            task=task,
            before=plain,
            after=plain,
            along=along,
            places=places,
            backdrop=backdrop,
            activity=activity,
        )
        return self.steered(unsteered, factor)

    def steered(self, example: Example, factor: float) -> Example:
        """The same example with another factor, for one forward pass."""
        hook, task = self.steering(example.feature, factor), example.task
        if factor == 1:
            return replace(example, factor=factor, after=example.before)
        return replace(example, factor=factor, after=self._predict(task, hook))

    def top_examples(self, feature: int) -> TopExamples:
        """The tasks in which a feature is most active, and where in each."""
        ranks = self.report().feature(feature).examples["rank"]
        return TopExamples([self.example(feature, rank) for rank in ranks])

    def _places(self, task: Task, mean: Array, activity: Array) -> tuple[str, Array, Array]:
        """An example's `along`, `places` and `backdrop`."""
        if self.model.rows(self.hook) == "frequencies":
            rows = self.model.frequencies
            return "frequency", rows, periodogram(task.x[None], task.y[None], rows)[0]
        span = point_rows(self.model, self.hook, len(task.x), len(task.x_query), len(activity))
        if span and task.x.ndim == 1:
            x, y = np.concatenate([task.x, task.x_query]), np.concatenate([task.y, mean])
            return "x", x[span], y[span]
        return "row", np.arange(len(activity)), activity

    def table(self) -> pd.DataFrame:
        return self.report().table()

    def plot(self) -> Any:
        return self.report().plot()

    def save(self, folder: str | Path, progress: Progress = in_notebook) -> None:
        """Write its weights and then its report, so that a report that fails loses no training."""
        folder = Path(folder)
        refuse_other_checkpoint(folder)
        sources = {"model": self.sparse, "twin": self.of_twin}
        state = {
            f"{source}.{name}": tensor.cpu()
            for source, sparse in sources.items()
            if sparse
            for name, tensor in sparse.state().items()
        }
        model_hash = checkpoints.fingerprint(self.model)
        config = _Config(recipe=self.recipe, hook=self.hook, model_hash=model_hash)
        (folder / REPORT_FILE).unlink(missing_ok=True)  # it would describe the old weights
        checkpoints.save_checkpoint(state, config, KIND, folder)
        own_hash = checkpoints.fingerprint(self.sparse.network)
        write_report(self.report(progress=progress), own_hash, folder / REPORT_FILE)

    def __repr__(self) -> str:
        recipe = self.recipe
        where = f"{self.hook} of {recipe.model}" if recipe.model else self.hook
        return f"Autoencoder({where}, {recipe.n_features} features, k={recipe.k})"


def refuse_other_checkpoint(folder: Path) -> None:
    """A model or a decoder has files of the same names."""
    config, report = folder / checkpoints.CONFIG_FILE, folder / REPORT_FILE
    others: list[Path] = []
    if not is_ours(config, KIND):
        others += [config, folder / checkpoints.WEIGHTS_FILE]
    if not is_ours(report, REPORT_KIND):
        others.append(report)
    if held := [path for path in others if path.exists()]:
        raise InputError(
            f"{held[0]} is not an autoencoder's, and would be lost. Choose another folder."
        )


def _sparse(weights: dict[str, Tensor], source: str, recipe: AutoencoderRecipe) -> Sparse:
    prefix = f"{source}."
    own = {name.removeprefix(prefix): v for name, v in weights.items() if name.startswith(prefix)}
    sparse = Sparse.from_state(own, recipe.k)
    if len(sparse.network.bias) != recipe.n_features:
        raise ValueError("another number of features")
    return sparse


def load_autoencoder(
    name: str | Path = "dva-spectral", model: Model | None = None, tasks: TaskSet | None = None
) -> Autoencoder:
    """A shipped autoencoder, by the name of its model, or a folder.

    Give `model` if it has moved, or was trained on as an object, which has no name. Your own
    data is not stored: to see its examples again, give the `tasks` that it was trained on.
    """
    folder = checkpoints.locate(name, KIND)
    if not (folder / checkpoints.CONFIG_FILE).exists():
        raise InputError(f"{folder} holds no finished autoencoder. Train it, or resume its run.")
    values, weights = checkpoints.read_checkpoint(folder, KIND)
    config = _Config.parse(values, folder / checkpoints.CONFIG_FILE)
    recipe = config.recipe
    model = recipe.model if model is None else model
    if model is None:
        raise InputError(f"{folder} does not name its model; give load_autoencoder a model=.")
    hooked = as_model(model)
    if checkpoints.fingerprint(hooked) != config.model_hash:
        raise InputError(f"The autoencoder in {folder} was trained on a model with other weights.")
    try:
        sparse = _sparse(weights, "model", recipe)
        of_twin = _sparse(weights, "twin", recipe) if "twin.scale" in weights else None
    except (LookupError, RuntimeError, ValueError):
        raise InputError(f"The weights in {folder} do not fit its config.json.") from None
    report = None
    if (folder / REPORT_FILE).exists():
        report = read_report(folder / REPORT_FILE, checkpoints.fingerprint(sparse.network))
    if tasks is not None and tasks.data:
        if tasks != recipe.tasks:
            raise InputError(f"The autoencoder in {folder} was trained on other tasks.")
        recipe, fresh = recipe.replace(tasks=tasks), report_tasks(tasks)
        report = replace(report, tasks=fresh) if report and report.tasks == fresh else report
    return Autoencoder(hooked, hooked.hook_name(config.hook), recipe, sparse, of_twin, report)
