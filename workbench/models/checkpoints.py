"""A checkpoint is a folder: `config.json` and `weights.safetensors`, with a model card.

A spectral model's corrections for crowded x lie beside them, in `crowding.safetensors`.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import tomli_w
import torch
from safetensors import torch as safetensors
from torch import nn

from workbench.core.errors import InputError, unknown
from workbench.core.files import (
    read_bytes,
    read_versioned,
    write_bytes,
    write_text,
    write_versioned,
)
from workbench.core.specs import Spec, digest
from workbench.models.domain import DEFAULT_DOMAIN, Domain
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.crowding import is_correction
from workbench.models.pfn.model import HookedPFN
from workbench.models.pfn.series import SeriesPFN
from workbench.models.pfn.table import TablePFN

PRETRAINED = Path(__file__).parents[1] / "pretrained"
CONFIG_FILE, WEIGHTS_FILE = "config.json", "weights.safetensors"
CORRECTIONS_FILE = "crowding.safetensors"
CARD_FILE, CARD_PAGE = "card.json", "MODEL_CARD.md"
SNAPSHOTS_FOLDER = "steps"


def resolve_device(name: str | torch.device | None) -> torch.device:
    """Without a name, the one in WORKBENCH_DEVICE, or else the CPU."""
    name = name or os.environ.get("WORKBENCH_DEVICE") or "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:120]
        raise InputError(f"Device {str(name)!r} is not available: {reason}") from None


def _hash(start: str, weights: dict[str, torch.Tensor]) -> str:
    hasher = hashlib.sha256(start.encode())
    for name, value in sorted(weights.items()):
        hasher.update(name.encode())
        hasher.update(value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return hasher.hexdigest()[:20]


def fingerprint(module: nn.Module) -> str:
    """A hash of the weights as they are now, and of the config if there is one.

    It leaves out the corrections for crowded x, so that training them keeps decoders valid.
    """
    cfg = getattr(module, "cfg", None)
    corrections = module.corrections() if isinstance(module, HookedPFN) else {}
    weights = {k: v for k, v in module.state_dict().items() if k not in corrections}
    return _hash(digest(cfg.identity()) if isinstance(cfg, Spec) else "", weights)


def corrections_fingerprint(module: nn.Module) -> str | None:
    """A hash of what `fingerprint` leaves out; None unless the model has spectral attention."""
    is_spectral = isinstance(module, HookedPFN) and module.cfg.attention == "spectral"
    return _hash("", cast(HookedPFN, module).corrections()) if is_spectral else None


def _write_weights(state: dict[str, torch.Tensor], path: Path) -> str:
    """Returns the file's checksum."""
    weights = safetensors.save({k: v.contiguous() for k, v in state.items()})
    write_bytes(path, weights)
    return hashlib.sha256(weights).hexdigest()


def _read_weights(path: Path, checksum: str) -> dict[str, torch.Tensor]:
    weights = read_bytes(path)
    if hashlib.sha256(weights).hexdigest() != checksum:
        raise InputError(f"{path} is damaged: its checksum does not match.")
    return safetensors.load(weights)


def save_checkpoint(state: dict[str, torch.Tensor], cfg: Spec, kind: str, folder: Path) -> None:
    corrections = {name: value for name, value in state.items() if is_correction(name)}
    weights = {name: value for name, value in state.items() if name not in corrections}
    body = {"config": cfg.plain(), "weights_sha256": _write_weights(weights, folder / WEIGHTS_FILE)}
    if corrections:
        body["crowding_sha256"] = _write_weights(corrections, folder / CORRECTIONS_FILE)
    write_versioned(folder / CONFIG_FILE, kind, body)


def read_checkpoint(folder: Path, kind: str) -> tuple[Any, dict[str, torch.Tensor]]:
    """The config's plain values and the weights."""
    body = read_versioned(folder / CONFIG_FILE, kind, "config", "weights_sha256")
    weights = _read_weights(folder / WEIGHTS_FILE, body["weights_sha256"])
    if "crowding_sha256" in body:
        weights |= _read_weights(folder / CORRECTIONS_FILE, body["crowding_sha256"])
    return body["config"], weights


def install_weights(module: nn.Module, weights: dict[str, torch.Tensor], folder: Path) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError:
        raise InputError(f"The weights in {folder} do not fit its {CONFIG_FILE}.") from None
    module.eval().requires_grad_(False)


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null."""
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value is not None
    }


def write_card(
    folder: Path, recipe: dict[str, Any], facts: dict[str, Any], validation: dict[str, float]
) -> None:
    """Write `card.json` for programs and `MODEL_CARD.md` for people."""
    recipe = _without_nulls(recipe)
    body = {"recipe": recipe, "facts": facts, "validation": validation}
    write_versioned(folder / CARD_FILE, "card", body)
    lines = [f"# {recipe['name']}", "", recipe["description"], "", "| Fact | Value |", "|---|---|"]
    lines += [f"| {name.replace('_', ' ')} | {value} |" for name, value in facts.items()]
    lines += ["", "| Validation | Value |", "|---|---|"]
    lines += [f"| {name} | {value:.3g} |" for name, value in validation.items()]
    lines += ["", "## Config", "", "```toml", tomli_w.dumps(recipe).strip(), "```", ""]
    write_text(folder / CARD_PAGE, "\n".join(lines))


def _snapshots(folder: Path) -> list[Path]:
    steps = [config.parent for config in folder.glob(f"{SNAPSHOTS_FOLDER}/*/{CONFIG_FILE}")]
    return sorted(steps, key=lambda step: step.name.zfill(12))  # as numbers


def checkpoints_in(root: Path) -> dict[str, Path]:
    """The checkpoints directly under `root`, and their snapshots as NAME@STEP."""
    found = {}
    for config in sorted(root.glob(f"*/{CONFIG_FILE}")):
        found[config.parent.name] = config.parent
        for step in _snapshots(config.parent):
            found[f"{config.parent.name}@{step.name}"] = step
    return found


def shipped(kind: str) -> dict[str, Path]:
    return checkpoints_in(PRETRAINED / f"{kind}s")


def config_path(name: str | Path, folder: str, what: str) -> Path:
    """`name` if it is a file, or else the TOML file of that name in a shipped folder."""
    known = {path.stem: path for path in sorted((PRETRAINED / folder).glob("*.toml"))}
    if Path(name).is_file() or Path(name).suffix:
        return Path(name)
    if str(name) not in known:
        raise unknown(f"{what} or file", str(name), known)
    return known[str(name)]


def find(name: str | Path, kind: str) -> Path | None:
    """The folder of a shipped name, `name` itself if it is a folder, or FOLDER@STEP's snapshot."""
    known = shipped(kind)
    if isinstance(name, str) and name in known:
        return known[name]
    if Path(name).is_dir():
        return Path(name)
    run, at, step = str(name).rpartition("@")
    if not at or not (folder := find(run, kind)):
        return None
    steps = [snapshot.name for snapshot in _snapshots(folder)]
    if step not in steps:
        held = f"Its snapshots are at steps {', '.join(steps)}." if steps else "It has none."
        raise InputError(f"{run} has no snapshot at step {step!r}. {held}")
    return folder / SNAPSHOTS_FOLDER / step


def locate(name: str | Path, kind: str) -> Path:
    if folder := find(name, kind):
        return folder
    raise unknown(f"{kind} or folder", str(name), shipped(kind))


def build(cfg: ModelConfig) -> HookedPFN:
    """An untrained network, of the class that its attention needs."""
    return {"series": SeriesPFN, "table": TablePFN}.get(cfg.attention, HookedPFN)(cfg)


def save_model(model: HookedPFN, folder: Path) -> None:
    save_checkpoint(model.state_dict(), model.cfg, "model", folder)


def _trained_domain(folder: Path) -> Domain:
    """From the run's card; a snapshot has its run's, and a bare checkpoint has none."""
    run = folder.parents[1] if folder.parent.name == SNAPSHOTS_FOLDER else folder
    with suppress(ValueError, LookupError, TypeError):
        low, high = read_versioned(run / CARD_FILE, "card")["recipe"]["tasks"]["domain"]
        return float(low), float(high)
    return DEFAULT_DOMAIN


def load(name: str | Path = "dva", device: str | torch.device | None = None) -> HookedPFN:
    """One of our own networks, frozen. `registry.load` opens any model."""
    folder = locate(name, "model")
    values, weights = read_checkpoint(folder, "model")
    model = build(ModelConfig.parse(values, folder / CONFIG_FILE))
    if model.cfg.attention == "spectral" and any(map(is_correction, weights)):
        model.add_corrections()
    install_weights(model, weights, folder)
    if model.domain:
        model.domain = _trained_domain(folder)
    return model.to(resolve_device(device))
