"""What the public functions return, for the API reference and its tests."""

import inspect
from collections import ChainMap
from dataclasses import fields, is_dataclass
from typing import NoReturn

from workbench.decoders.base import Decoder
from workbench.decoders.series import SeriesSpectrum
from workbench.interventions.ablation import Ablation, Pruning
from workbench.interventions.bands import Stream
from workbench.interventions.behaviour import RuleComparison
from workbench.interventions.circuits.attribution import EdgeEffects
from workbench.interventions.circuits.circuit import Circuit
from workbench.interventions.circuits.direct import DirectEffects
from workbench.interventions.circuits.messages import Carried
from workbench.interventions.editing import Steered
from workbench.interventions.erasing import ErasureEffect
from workbench.interventions.explaining.evaluation import TableEvaluation
from workbench.interventions.explaining.explanation import PredictionExplanation
from workbench.interventions.head_examples import AblatedPrediction, HeadAttention
from workbench.interventions.heads import HeadScores, Knockout
from workbench.interventions.layers import LayerSurgery
from workbench.interventions.lenses import FrequencyResponses, SolverLens
from workbench.interventions.tones import ToneSweep
from workbench.interventions.tuned_lens import TunedLens
from workbench.interventions.weights import EffectiveWeights, KernelAlignment, WeightLens
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import Prediction
from workbench.models.activations.collection import Activations
from workbench.models.cache import Cache
from workbench.models.pfn.model import HookedPFN
from workbench.models.pfn.series import SeriesPFN
from workbench.paper.attention.results import Results
from workbench.probing.comparing import LayerSimilarity, ProbeTransfer
from workbench.probing.features.autoencoder import Autoencoder
from workbench.probing.features.examples import Example, TopExamples
from workbench.probing.features.report import Feature, FeatureReport
from workbench.probing.study import ProbeResult
from workbench.series.explanation import Explanation
from workbench.series.methods import Choice
from workbench.series.periods import Period
from workbench.series.result import Discovery
from workbench.sweeps.inspection import Report, Section
from workbench.tasks import Batch

RETURNED = [
    AblatedPrediction,
    Ablation,
    HeadScores,
    Knockout,
    LayerSurgery,
    Pruning,
    Report,
    RuleComparison,
    Section,
    ToneSweep,
    TunedLens,
    Activations,
    Autoencoder,
    Batch,
    Cache,
    Carried,
    Choice,
    Circuit,
    DecodedKernel,
    Decoder,
    DirectEffects,
    Discovery,
    EdgeEffects,
    EffectiveWeights,
    ErasureEffect,
    Example,
    Explanation,
    Feature,
    FeatureReport,
    FrequencyResponses,
    HeadAttention,
    HookedPFN,
    KernelAlignment,
    LayerSimilarity,
    Period,
    Prediction,
    PredictionExplanation,
    ProbeResult,
    ProbeTransfer,
    Results,
    SeriesPFN,
    SeriesSpectrum,
    SolverLens,
    Steered,
    Stream,
    TableEvaluation,
    TopExamples,
    WeightLens,
]
INTERNAL = {
    *("Circuit.points", "Circuit.ranking", "Circuit.effects", "Circuit.fixed_links"),
    *("Circuit.exact_edges", "Circuit.search_hash"),
    *("HookedPFN.run_batch", "SeriesPFN.run_batch", "SeriesPFN.rows_in_steps"),
    *("HookedPFN.run_task", "SeriesPFN.run_task", "HookedPFN.told", "SeriesPFN.told"),
    *("HookedPFN.replicas", "SeriesPFN.replicas"),
    *("Batch.joined", "Batch.signals"),
    *("Discovery.history", "Discovery.single_history"),
    *("Autoencoder.sparse", "Autoencoder.of_twin", "FeatureReport.sample"),
    *("Decoder.prepare", "Decoder.validate"),
    *("Stream.quiet", "Stream.values", "Stream.spectrum_hooks", "Stream.value_hooks"),
}
"""Members that the docs do not offer, and that may change."""


def only_refuses(member):
    """As a cache does with the parts of TransformerLens that are for language models."""
    return inspect.isfunction(member) and member.__annotations__.get("return") is NoReturn


def members(kind):
    """The names that the API reference shows."""
    names = [field.name for field in fields(kind)] if is_dataclass(kind) else []
    interface = [base for base in kind.__mro__ if base.__module__.startswith("workbench.models.")]
    for name, member in ChainMap(vars(kind), *map(vars, interface)).items():
        if (inspect.isfunction(member) and not only_refuses(member)) or isinstance(
            member, property
        ):
            names.append(name)
    return [n for n in names if not n.startswith("_") and f"{kind.__name__}.{n}" not in INTERNAL]
