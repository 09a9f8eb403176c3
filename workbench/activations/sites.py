"""`model.hook_at` as a function, for the decoders and sweeps."""

from workbench.models.hooked import Hooked
from workbench.models.sites import LAYER_SITES

__all__ = ["LAYER_SITES", "hook_at"]


def hook_at(model: Hooked, site: str, layer: int | None = None) -> str:
    return model.hook_at(site, layer)
