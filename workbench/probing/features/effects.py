"""What a model predicts when a site is rebuilt from a dictionary, or one feature is changed."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.core.errors import MissingPart
from workbench.core.progress import Progress
from workbench.core.statistics import SMALLEST_SCALE
from workbench.models.hooked import Hooked
from workbench.probing.features.chunks import Chunks
from workbench.probing.features.dictionaries import Edit, Sparse, hook_function
from workbench.tasks import Batch

EDITS = {"ablated": 0.0, "boosted": 2.0, "random": 0.0}
"""The factor of each. "random" moves the rows as far as "ablated" does, in a random direction."""
LOG_LOSS = "log loss"
MEASURES = ("mean", "log_std", "loss")


@dataclass(frozen=True)
class Predicted:
    """Each is [task, n_query]."""

    mean: Array
    """In deviations of the context's y. For classes, the probability of each query's own."""
    log_std: Array
    loss: Array
    loss_name: str
    """"NLL", "log loss" for classes, or "MSE" for a model with no density."""


@torch.no_grad()
def _predict(model: Hooked, hook: str, batch: Batch, edit: Edit | None) -> Predicted:
    y, y_query = batch.y, batch.y_query
    with model.hooks([(hook, hook_function(edit))] if edit else []):
        out = model(batch.x, y, batch.x_query, **model.told(batch.periods, batch.n_classes))
    if model.class_logits(out) is not None:
        loss = model.log_loss(out, y_query).cpu().numpy()
        return Predicted(np.exp(-loss), np.full_like(loss, np.nan), loss, LOG_LOSS)
    mean, std = (part.cpu().numpy() for part in model.moments(out, y))
    if mean.shape != y_query.shape:
        raise MissingPart("This model has no prediction for each query, which a report needs.")
    deviation = y.std(1, keepdims=True).clip(min=SMALLEST_SCALE)
    try:
        loss, name = model.nll(out, y, y_query).cpu().numpy(), "NLL"
    except MissingPart:
        loss, name = ((mean - y_query) / deviation) ** 2, "MSE"
    return Predicted(mean / deviation, np.log(std), loss, name)


def predict(
    model: Hooked, hook: str, chunks: Chunks, tasks: Array, edit: Edit | None = None
) -> Predicted:
    """For these tasks, with the site's rows edited."""
    found = np.empty((3, len(tasks), chunks.tasks.n_query))
    for positions, batch in chunks.of(tasks):
        part = _predict(model, hook, batch, edit)
        found[:, positions] = part.mean, part.log_std, part.loss
    mean, log_std, loss = found
    return Predicted(mean, log_std, loss, part.loss_name)


def feature_effects(
    model: Hooked,
    hook: str,
    sparse: Sparse,
    chunks: Chunks,
    unedited: Predicted,
    features: Array,
    tasks: Array,
    progress: Progress,
) -> dict[str, Array]:
    """What each edit of `features[i]` does in `tasks[i]`, over that task's queries.

    "EDIT_mean" is the root mean square change of the mean; "EDIT_log_std" and "EDIT_loss" are
    mean changes. `unedited` covers all the tasks.
    """
    directions = sparse.network.directions
    drawn = torch.randn(len(tasks), directions.shape[1], generator=torch.Generator().manual_seed(0))
    random: Tensor = torch.nn.functional.normalize(drawn).to(directions)
    changes = {f"{edit}_{measure}": np.empty(len(tasks)) for edit in EDITS for measure in MEASURES}
    done = 0
    for positions, batch in chunks.of(tasks):
        own = tasks[positions]
        chosen = torch.as_tensor(features[positions], device=directions.device)
        for name, factor in EDITS.items():
            along = random[positions] if name == "random" else None
            edit = partial(sparse.steered, features=chosen, factor=factor, along=along)
            edited = _predict(model, hook, batch, edit)
            moved = {
                "mean": np.sqrt(((edited.mean - unedited.mean[own]) ** 2).mean(1)),
                "log_std": (edited.log_std - unedited.log_std[own]).mean(1),
                "loss": (edited.loss - unedited.loss[own]).mean(1),
            }
            for measure, values in moved.items():
                changes[f"{name}_{measure}"][positions] = values
        done += len(positions)
        progress("ablating and boosting features", done, len(tasks))
    return changes
