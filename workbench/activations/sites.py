"""One vocabulary for places in a model: a site, a layer and a head."""

from workbench.models.hooked import Hooked
from workbench.models.pfn.model import HookedPFN
from workbench.support.errors import InputError, MissingPart, unknown

LAYER_SITES = {
    "h": "hook_h",
    "q": "attn.hook_q",
    "k": "attn.hook_k",
    "v": "attn.hook_v",
    "z": "attn.hook_z",
    "pattern": "attn.hook_pattern",
    "attn_out": "hook_attn_out",
    "mlp_out": "hook_mlp_out",
    "resid_post": "hook_resid_post",
    "spectrum": "hook_spectrum",
    "gain": "attn.hook_gain",
}
HEAD_AXIS = {"q": 2, "k": 2, "v": 2, "z": 2, "pattern": 1, "gain": 2}


def hook_at(model: Hooked, site: str, layer: int | None = None) -> str:
    """The full hook name. Without a layer, q, k, v and h are the paper's four."""
    if not isinstance(model, HookedPFN):
        if layer is not None:
            raise InputError("An attached model has no layers; name the site alone.")
        return model.hook_name(site)
    if layer is None and (site in model.aliases or site not in LAYER_SITES):
        return model.hook_name(site)
    if site not in LAYER_SITES:
        raise unknown("site of a layer", site, LAYER_SITES)
    n_layers = model.cfg.n_layers
    index = -1 if layer is None else layer
    if not -n_layers <= index < n_layers:
        raise InputError(f"Layer {layer} is out of range: the model has 0 to {n_layers - 1}.")
    name = f"blocks.{index % n_layers}.{LAYER_SITES[site]}"
    if name not in model.hook_dict:
        raise MissingPart(f"This model has no {site!r} site; dva-spectral has one.")
    return name


def head_axis(model: Hooked, hook: str, head: int) -> int:
    """The axis of `hook`'s activation that `head` indexes."""
    axis = HEAD_AXIS.get(hook.rpartition("attn.hook_")[2]) if ".attn." in hook else None
    if axis is None or not isinstance(model, HookedPFN):
        raise InputError(f"{hook} has no heads. Choose a layer and one of: {', '.join(HEAD_AXIS)}.")
    if not 0 <= head < model.cfg.n_heads:
        raise InputError(f"Head {head} is out of range: there are 0 to {model.cfg.n_heads - 1}.")
    return axis
