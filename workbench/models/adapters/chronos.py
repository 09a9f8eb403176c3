"""Opening a Chronos checkpoint of either kind."""

import json

from safetensors.torch import load_file

from workbench.core.errors import InputError
from workbench.models.adapters import chronos2, chronos_bolt
from workbench.models.adapters.base import reading
from workbench.models.adapters.files import file_in_folder
from workbench.models.adapters.patches import PatchForecaster


def load(location: str) -> PatchForecaster:
    """From a folder with config.json and model.safetensors, or a hub name."""
    with reading(location, "Chronos"):
        settings = json.loads(file_in_folder(location, "config.json").read_bytes())
        own = settings.get("chronos_config", {})
        if "input_patch_size" not in own:
            raise InputError(f"{location} is neither Chronos-Bolt nor Chronos-2, which open here.")
        kind = chronos2 if "output_patch_size" in own else chronos_bolt
        model = kind.from_weights(
            settings, load_file(file_in_folder(location, "model.safetensors"))
        )
        model.predict([0, 1], [0, 1], [2])  # some settings fail only in a pass
        return model
