"""`workbench.train`: a PFN or a decoder, from its config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.core.files import sole_use
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import read_toml
from workbench.decoders.training import DecoderRecipe, train_decoder
from workbench.models.checkpoints import config_path
from workbench.models.training import ModelRecipe, check_run_folder, train_model


def train(
    config: Mapping[str, Any] | str | Path,
    out: str | Path | None = None,
    *,
    steps: int | None = None,
    device: str | None = None,
    progress: Progress = in_notebook,
    force: bool = False,
) -> Path:
    """Train or resume a PFN or a decoder, and return the folder of its checkpoint.

    `config` is a TOML file, a shipped config's name, or the same keys as a dict. `out` is
    runs/NAME by default, and `steps` replaces the config's own number.
    """
    source = (
        "the config" if isinstance(config, Mapping) else config_path(config, "configs", "config")
    )
    values = dict(config) if isinstance(config, Mapping) else read_toml(Path(source))
    schedule = values.get("schedule", {})
    if steps and isinstance(schedule, dict):
        values["schedule"] = {**schedule, "steps": steps}
    recipe = (DecoderRecipe if values.get("kind") == "decoder" else ModelRecipe).parse(
        values, source
    )
    folder = Path(out or Path("runs") / Path(recipe.name).name)
    with sole_use(folder, "training"):
        check_run_folder(folder, force)
        if isinstance(recipe, DecoderRecipe):
            train_decoder(recipe, folder, device, progress)
        else:
            train_model(recipe, folder, device, progress)
    return folder
