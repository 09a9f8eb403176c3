"""The public surface as data. Run this file to add new names to `public_api.json`."""

import inspect
import json
import pkgutil
import re
from collections import ChainMap
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import NoReturn

import typer

import probes
import workbench
from workbench import interventions, kernels
from workbench.cli import app
from workbench.core.records import Results
from workbench.dashboard.server import create_app, pages_of
from workbench.decoders.base import Decoder
from workbench.decoders.series import SeriesSpectrum
from workbench.interventions.bands import Stream
from workbench.interventions.circuits.attribution import EdgeEffects
from workbench.interventions.circuits.circuit import Circuit
from workbench.interventions.circuits.direct import DirectEffects
from workbench.interventions.circuits.messages import Carried
from workbench.interventions.erasing import ErasureEffect
from workbench.interventions.lenses import FrequencyResponses
from workbench.interventions.solvers import SolverLens
from workbench.interventions.weights import EffectiveWeights, WeightLens
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import Prediction
from workbench.models.activations.collection import Activations
from workbench.models.cache import Cache
from workbench.models.checkpoints import shipped
from workbench.models.pfn.model import HookedPFN
from workbench.models.pfn.series import SeriesPFN
from workbench.probing.features.autoencoder import Autoencoder
from workbench.probing.features.examples import Example, TopExamples
from workbench.probing.features.report import Feature, FeatureReport
from workbench.probing.study import ProbeResult
from workbench.series.explanation import Explanation
from workbench.series.methods import Choice
from workbench.series.periods import Period
from workbench.series.result import Discovery
from workbench.tasks import Batch, prior_names

RECORD = Path(__file__).with_name("public_api.json")
SNIPPET_PACKAGES = ("workbench.reports.", "workbench.experiments.")
RETURNED = [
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
    HookedPFN,
    Period,
    Prediction,
    ProbeResult,
    Results,
    SeriesPFN,
    SeriesSpectrum,
    SolverLens,
    Stream,
    TopExamples,
    WeightLens,
]
INTERNAL = {
    *("Circuit.points", "Circuit.ranking", "Circuit.effects", "Circuit.fixed_links"),
    *("HookedPFN.run_batch", "SeriesPFN.run_batch", "SeriesPFN.rows_in_steps"),
    *("HookedPFN.run_task", "SeriesPFN.run_task"),
    *("Discovery.history", "Discovery.device", "Discovery.single_history"),
    *("Autoencoder.sparse", "Autoencoder.of_twin", "FeatureReport.sample"),
    *("Decoder.prepare", "Decoder.validate"),
    *("Stream.quiet", "Stream.values", "Stream.spectrum_hooks", "Stream.value_hooks"),
}
"""Members that the docs do not offer, and that may change."""


def parameters(function):
    """Each as `name`, with `=` if it is optional and `*` first if it is keyword-only."""
    return [
        "*" * (p.kind is p.KEYWORD_ONLY)
        + p.name
        + "=" * (p.default is not p.empty or "*" in str(p))
        for p in inspect.signature(function).parameters.values()
    ]


def only_refuses(member):
    """As a cache does with the parts of TransformerLens that are for language models."""
    return inspect.isfunction(member) and member.__annotations__.get("return") is NoReturn


def members(kind):
    found = {field.name: [] for field in fields(kind)} if is_dataclass(kind) else {}
    interface = [base for base in kind.__mro__ if base.__module__.startswith("workbench.models.")]
    for name, member in ChainMap(vars(kind), *map(vars, interface)).items():
        if name.startswith("_") or only_refuses(member):
            continue
        if inspect.isfunction(member) or isinstance(member, property):
            found[name] = parameters(member) if callable(member) else []
    return found


def recorded():
    return json.loads(RECORD.read_text()) if RECORD.exists() else {}


def dashboard_surface():
    """Each page's URL parameters, and whatever a view's Python imports or once imported."""
    found = {}
    imported = {
        name for name in recorded() if name.startswith(SNIPPET_PACKAGES) or "views." in name
    }
    for page in pages_of(create_app()):
        found[f"page {page.path}"] = [
            f"*{key}=" for key, control in page.controls.items() if control.is_in_address
        ]
        for view in page.views:
            lines = re.findall(r"from (\S+) import (\w+)", view.code([]))
            imported |= {f"{module}.{name}" for module, name in lines}
    return found | {name: parameters(pkgutil.resolve_name(name)) for name in imported}


def surface():
    found, classes = dashboard_surface(), {kind.__name__: kind for kind in RETURNED}
    for module in (workbench, interventions, kernels, probes):
        for name in module.__all__:
            thing, full = getattr(module, name), f"{module.__name__}.{name}"
            found[full] = [] if thing is workbench.InputError else parameters(thing)
            if inspect.isclass(thing):
                classes[full] = thing
    for name, kind in classes.items():
        found |= {f"{name}.{member}": listed for member, listed in members(kind).items()}
    for name, command in typer.main.get_command(app).commands.items():
        flags = [("*" * (p.opts[0][0] == "-") + p.opts[0], p.required) for p in command.params]
        found[f"command {name}"] = [flag + "=" * (not required) for flag, required in flags]
    for kind in ("model", "decoder"):
        found |= {f"{kind} {name}": [] for name in shipped(kind)}
    return {k: v for k, v in found.items() if k not in INTERNAL and "._" not in k}


if __name__ == "__main__":
    every = surface() | {f"prior {name}": [] for name in prior_names()} | recorded()
    lines = [f" {json.dumps(name)}: {json.dumps(every[name])}" for name in sorted(every)]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
