"""A resumable training loop, shared by PFNs and decoders."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from probes.seeding import seeded
from workbench.core.errors import InputError
from workbench.core.files import FORMAT_VERSION, write_bytes
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import Spec
from workbench.models.checkpoints import CONFIG_FILE
from workbench.models.optimiser import make_optimisers
from workbench.tasks import TaskSet
from workbench.tasks.signatures import Signatures, check_unchanged, signatures

STATE_FILE = "training-state.safetensors"
_WARM_UP_SHARE = 0.03
_LARGEST_GRADIENT_NORM = 1.0


class Schedule(Spec):
    """Linear warm-up over the first 3% of the steps, then linear decay to zero."""

    steps: PositiveInt
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.01
    optimiser: Literal["muon", "adamw"] = "muon"
    save_every: PositiveInt = 200
    cpu_minutes: PositiveFloat | None = None
    """A time budget: the schedule follows steps or time, whichever is further along.

    It makes unlike models comparable, at the price of a step count that varies between runs.
    """

    def share_done(self, step: int, cpu_seconds: float) -> float:
        return max(step / self.steps, cpu_seconds / 60 / (self.cpu_minutes or math.inf))

    def factor(self, step: int, cpu_seconds: float) -> float:
        done = self.share_done(step, cpu_seconds)
        return min((done + 1 / self.steps) / _WARM_UP_SHARE, 1 - done)


@dataclass(frozen=True)
class History:
    """One entry for each step."""

    cpu_minutes: list[float] = field(default_factory=list)
    loss: list[float] = field(default_factory=list)


@dataclass
class _State:
    """Everything a resumed run needs; tensors and text only, so nothing is ever unpickled."""

    module: nn.Module
    optimisers: list[torch.optim.Optimizer]
    path: Path
    run_key: str
    priors: Signatures | None
    """None if nothing recorded what the user's priors drew when the run began."""
    step: int = 0
    cpu_seconds: float = 0.0
    history: History = field(default_factory=History)

    def save(self) -> None:
        tensors = {f"module/{name}": value for name, value in self.module.state_dict().items()}
        for which, optimiser in enumerate(self.optimisers):
            for index, slots in optimiser.state_dict()["state"].items():
                tensors |= {f"{which}/{index}/{slot}": value for slot, value in slots.items()}
        for name, values in vars(self.history).items():
            tensors[f"history/{name}"] = torch.tensor(values, dtype=torch.float64)
        metadata = {
            "version": str(FORMAT_VERSION),
            "run": self.run_key,
            "step": str(self.step),
            "cpu_seconds": str(self.cpu_seconds),
            "priors": json.dumps(self.priors),
        }
        write_bytes(self.path, save({k: v.contiguous() for k, v in tensors.items()}, metadata))

    def _read(self) -> tuple[dict[str, str], dict[str, dict[str, Tensor]]]:
        """The metadata, and the tensors by owner: "module", "history" or an optimiser's number."""
        by_owner: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safe_open(self.path, "pt") as file:
                for key in file.keys():  # noqa: SIM118
                    owner, _, name = key.partition("/")
                    by_owner[owner][name] = file.get_tensor(key).clone()
                return file.metadata() or {}, by_owner
        except SafetensorError as error:
            raise InputError(f"{self.path} is damaged ({error}); delete it to restart.") from None

    def restore(self) -> None:
        metadata, tensors = self._read()
        if (metadata.get("run"), metadata.get("version")) != (self.run_key, str(FORMAT_VERSION)):
            raise InputError(
                f"{self.path.parent} holds a run with other settings. Choose another folder."
            )
        held = _recorded_priors(metadata)
        check_unchanged(self.path.parent, held, self.priors or {})
        self.priors = held
        self.step = int(metadata["step"])
        self.cpu_seconds = float(metadata["cpu_seconds"])
        self.history = History(**{name: v.tolist() for name, v in tensors["history"].items()})
        self.module.load_state_dict(tensors["module"])
        for which, optimiser in enumerate(self.optimisers):
            _restore_optimiser(optimiser, tensors[str(which)])


def _restore_optimiser(optimiser: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        index, slot = key.split("/")
        state.setdefault(int(index), {})[slot] = value
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})


def _recorded_priors(metadata: dict[str, str]) -> Signatures | None:
    return json.loads(metadata.get("priors", "null"))


def check_same_priors(folder: Path, task_sets: Sequence[TaskSet]) -> None:
    """Before using a finished run without resuming it: refuse it if its prior was edited."""
    held = None
    with suppress(OSError, SafetensorError), safe_open(folder / STATE_FILE, "pt") as file:
        held = _recorded_priors(file.metadata() or {})
    check_unchanged(folder, held, signatures(task_sets))


def fit(
    module: nn.Module,
    loss_at: Callable[[int], Tensor],
    schedule: Schedule,
    folder: Path,
    run_key: str,
    progress: Progress = in_notebook,
    after_step: Callable[[int], None] | None = None,
    task_sets: Sequence[TaskSet] = (),
) -> History:
    """Train, resuming from `folder` if it holds this run.

    `loss_at` must depend on the step alone, so that a resumed run equals an unbroken one.
    `task_sets` are those it draws from; a run does not resume once they draw other tasks.
    """
    optimisers = make_optimisers(
        module, schedule.learning_rate, schedule.weight_decay, schedule.optimiser == "muon"
    )
    state = _State(module, optimisers, folder / STATE_FILE, run_key, signatures(task_sets))
    if state.path.exists():
        state.restore()
    elif (folder / CONFIG_FILE).exists():
        raise InputError(f"{folder} holds a checkpoint that cannot be resumed. Choose another.")
    rates = [(group, group["lr"]) for optimiser in optimisers for group in optimiser.param_groups]
    origin = time.process_time() - state.cpu_seconds
    module.train()
    torch.set_flush_denormal(True)
    try:
        while schedule.share_done(state.step, state.cpu_seconds) < 1:
            for group, rate in rates:
                group["lr"] = rate * schedule.factor(state.step, state.cpu_seconds)
            module.zero_grad()
            with seeded(state.step):
                loss = loss_at(state.step)
            if loss.requires_grad:  # a batch may miss all the weights that train
                loss.backward()
            norm = nn.utils.clip_grad_norm_(
                module.parameters(), _LARGEST_GRADIENT_NORM, foreach=True
            )
            if not norm.isfinite():
                raise InputError(f"Training diverged at step {state.step}; lower learning_rate.")
            for optimiser in optimisers:
                optimiser.step()
            state.step += 1
            state.cpu_seconds = time.process_time() - origin
            state.history.cpu_minutes.append(state.cpu_seconds / 60)
            state.history.loss.append(loss.item())
            done = schedule.share_done(state.step, state.cpu_seconds)
            if after_step:
                after_step(state.step)
            if state.step % schedule.save_every == 0 or done >= 1:
                state.save()
            expected_steps = round(state.step / min(done, 1))
            progress(f"training, loss {loss.item():6.3f}", state.step, expected_steps)
    finally:
        torch.set_flush_denormal(False)
        module.eval()
    return state.history
