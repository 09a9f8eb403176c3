"""Does the model use it? Patching, ablation, erasure, steering, lenses and circuits."""

from workbench.interventions.ablation import ablate, ablation_map, prune_heads
from workbench.interventions.bands import read_stream
from workbench.interventions.behaviour import compare_rules
from workbench.interventions.circuits.attribution import edge_attribution, patch_path
from workbench.interventions.circuits.circuit import load_circuit
from workbench.interventions.circuits.direct import direct_attribution
from workbench.interventions.circuits.messages import carried
from workbench.interventions.circuits.search import find_circuit
from workbench.interventions.editing import steer_frequency
from workbench.interventions.erasing import erasure, erasure_effect, steering
from workbench.interventions.explaining.explanation import explain
from workbench.interventions.head_examples import ablated_prediction, head_attention
from workbench.interventions.heads import head_scores, knockout
from workbench.interventions.layers import layer_surgery
from workbench.interventions.lenses import frequency_responses, layer_lens, solver_lens
from workbench.interventions.metrics import Effect
from workbench.interventions.pairs import Pairs, make_pairs
from workbench.interventions.patching import attribution_map, patch, patching_map
from workbench.interventions.subspaces import (
    find_directions,
    patch_subspace,
    subspace_curve,
    subspace_study,
)
from workbench.interventions.tones import tone_sweep
from workbench.interventions.tuned_lens import tuned_lens
from workbench.interventions.weights import effective_weights, kernel_alignment, weight_lens

__all__ = [
    "Effect",
    "Pairs",
    "ablate",
    "ablated_prediction",
    "ablation_map",
    "attribution_map",
    "carried",
    "compare_rules",
    "direct_attribution",
    "edge_attribution",
    "effective_weights",
    "erasure",
    "erasure_effect",
    "explain",
    "find_circuit",
    "find_directions",
    "frequency_responses",
    "head_attention",
    "head_scores",
    "kernel_alignment",
    "knockout",
    "layer_lens",
    "layer_surgery",
    "load_circuit",
    "make_pairs",
    "patch",
    "patch_path",
    "patch_subspace",
    "patching_map",
    "prune_heads",
    "read_stream",
    "solver_lens",
    "steer_frequency",
    "steering",
    "subspace_curve",
    "subspace_study",
    "tone_sweep",
    "tuned_lens",
    "weight_lens",
]
