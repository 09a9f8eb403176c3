"""Does the model use it? Patching, ablation, erasure, steering and lenses."""

from importlib import import_module
from typing import Any

from workbench.interventions.ablation import ablation_map
from workbench.interventions.bands import read_stream
from workbench.interventions.directions import erasure, steering
from workbench.interventions.erasing import erasure_effect
from workbench.interventions.lenses import frequency_responses, layer_lens
from workbench.interventions.metrics import Effect
from workbench.interventions.pairs import Pairs, make_pairs
from workbench.interventions.patching import attribution_map, patch, patching_map
from workbench.interventions.solvers import solver_lens
from workbench.interventions.subspaces import find_directions, patch_subspace, subspace_curve
from workbench.interventions.weights import effective_weights, weight_lens

_OF_CIRCUITS = {
    "carried": "messages",
    "direct_attribution": "direct",
    "edge_attribution": "attribution",
    "find_circuit": "search",
    "load_circuit": "circuit",
    "patch_path": "attribution",
}
"""They build on this package, so they load on first use."""
__all__ = [
    "Effect",
    "Pairs",
    "ablation_map",
    "attribution_map",
    "carried",
    "direct_attribution",
    "edge_attribution",
    "effective_weights",
    "erasure",
    "erasure_effect",
    "find_circuit",
    "find_directions",
    "frequency_responses",
    "layer_lens",
    "load_circuit",
    "make_pairs",
    "patch",
    "patch_path",
    "patch_subspace",
    "patching_map",
    "read_stream",
    "solver_lens",
    "steering",
    "subspace_curve",
    "weight_lens",
]


def __getattr__(name: str) -> Any:
    if name not in _OF_CIRCUITS:
        raise AttributeError(f"module 'workbench.interventions' has no attribute {name!r}")
    return getattr(import_module(f"workbench.interventions.circuits.{_OF_CIRCUITS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
