"""`model.hook_at` as a function, for the decoders."""

from workbench.models.hooked import Hooked


def hook_at(model: Hooked, site: str, layer: int | None = None) -> str:
    return model.hook_at(site, layer)
