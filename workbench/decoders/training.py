"""Training a decoder from the activation store of a frozen PFN."""

from pathlib import Path
from typing import Literal

import torch
from pydantic import Field

from workbench.core.errors import InputError
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import Spec, digest
from workbench.decoders.bank_decoder import BankDecoder
from workbench.decoders.base import Decoder, DecoderConfig
from workbench.decoders.loading import as_decoder, build_decoder
from workbench.decoders.refiner import Refiner
from workbench.models.checkpoints import save_checkpoint, write_card
from workbench.models.loop import Schedule, fit
from workbench.models.training import VALIDATION_SEED_OFFSET
from workbench.tasks import TaskSet


class DecoderRecipe(Spec):
    """The contents of a decoder's TOML config."""

    kind: Literal["decoder"]
    name: str
    description: str = ""
    decoder: DecoderConfig
    tasks: list[TaskSet] = Field(min_length=1)
    schedule: Schedule
    tune_share: float = Field(0.0, ge=0, le=1)
    """The final share of the steps that also lowers held-out NLL through the GP."""


def _halved(decoder: Decoder) -> dict[str, torch.Tensor]:
    return {k: v.half() if v.ndim == 2 else v for k, v in decoder.state_dict().items()}


def train_decoder(
    recipe: DecoderRecipe, folder: Path, device: str | None = None, progress: Progress = in_notebook
) -> Decoder:
    """Collect, then train or resume in `folder`, and leave the checkpoint and its card there."""
    decoder = build_decoder(recipe.decoder, recipe.name, device)
    if isinstance(decoder, Refiner):
        start = as_decoder(recipe.decoder.starts_from, device)
        if not isinstance(start, BankDecoder):
            raise InputError("starts_from must name a spectral or density decoder.")
        object.__setattr__(decoder, "start", start)  # not a submodule
    loss_at = decoder.prepare(recipe.tasks, recipe.schedule.steps, recipe.tune_share, progress)
    anywhere = decoder.cfg.replace(model_folder="")  # a run may move between folders
    run_key = digest(recipe.replace(description="", decoder=anywhere).identity())
    history = fit(decoder, loss_at, recipe.schedule, folder, run_key, progress, None, recipe.tasks)
    # Half precision halves the wheel, and the validation below is of the rounded weights.
    decoder.load_state_dict(_halved(decoder))
    decoder.calibrate()
    save_checkpoint(_halved(decoder), decoder.cfg, "decoder", folder)
    last = recipe.tasks[-1]
    size = min(last.n_tasks, max(1600 // last.realisations, last.batch_size))
    with torch.no_grad():
        validation = decoder.validate(
            last.replace(seed=last.seed + VALIDATION_SEED_OFFSET, n_tasks=size)
        )
    facts = {
        "frozen_model": decoder.cfg.model,
        "parameters": sum(weight.numel() for weight in decoder.parameters()),
        "seed": decoder.cfg.seed,
        "tasks_seen": sum(tasks.n_tasks for tasks in recipe.tasks),
        "cpu_minutes": round(history.cpu_minutes[-1], 1),
    }
    write_card(folder, recipe.plain(), facts, validation)
    return decoder.requires_grad_(False)
