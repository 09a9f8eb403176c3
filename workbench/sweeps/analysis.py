"""What the TOML file of a sweep of analyses may say."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from workbench.core.errors import unknown
from workbench.core.specs import OneOrMore, Spec
from workbench.interventions.metrics import METRICS
from workbench.interventions.variations import VARIATIONS
from workbench.probing.features.recipe import AutoencoderRecipe
from workbench.tasks.registry import get_prior

_OF_PAIRS = ("vary", "n_pairs", "reverse")
_OF_A_METRIC = (*_OF_PAIRS, "metrics")
_AUTOENCODER_KEYS = ("n_features", "k", "steps", "batch_size", "learning_rate")


class Takes(NamedTuple):
    """The keys that an analysis heeds, beside those that all do."""

    keys: tuple[str, ...]
    site: str | None = None
    """Its site, if none is named; its prior likewise."""
    task: str | None = None


ANALYSES = {
    "patching": Takes((*_OF_A_METRIC, "sites", "against"), "z"),
    "attribution": Takes((*_OF_A_METRIC, "sites"), "z"),
    "ablation": Takes(_OF_PAIRS),
    "direct": Takes(_OF_A_METRIC),
    "edges": Takes(_OF_A_METRIC),
    "paths": Takes((*_OF_A_METRIC, "paths")),
    "circuit": Takes((*_OF_A_METRIC, "faithfulness")),
    "erasure": Takes(("sites", "layers", "n_tasks"), "h", "frequency"),
    "weights": Takes(("n_tasks",)),
    "implied-kernel": Takes(("n_tasks",)),
    "solver": Takes(("n_tasks",)),
    "autoencoder": Takes(("sites", "layers", "n_tasks", "autoencoder"), "h"),
}


class AnalysisSpec(Spec):
    """The lists from `analyses` to `seeds` are the axes of the grid. None is each one's usual."""

    description: str = ""
    analyses: OneOrMore[str]
    models: OneOrMore[str] = ("dva-spectral",)
    vary: OneOrMore[str] = ("frequency",)
    tasks: OneOrMore[str] | None = None
    metrics: OneOrMore[str] | None = None
    sites: OneOrMore[str] | None = None
    seeds: OneOrMore[NonNegativeInt] = (0,)
    layers: OneOrMore[int] | Literal["all"] | None = None
    paths: tuple[Annotated[tuple[str, ...], Field(min_length=2)], ...] = ()
    against: Literal["donor", "gp"] = "donor"
    reverse: bool = False
    faithfulness: float = Field(0.9, gt=0, lt=1)
    controls: bool = True
    n_pairs: int = Field(32, ge=2)
    n_tasks: PositiveInt | None = None
    n_context: int = Field(64, ge=2)
    autoencoder: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        named: list[tuple[str, Any, Any]] = [
            ("analysis", self.analyses, ANALYSES),
            ("thing to vary", self.vary, VARIATIONS),
            ("metric", self.metrics or (), METRICS),
            ("setting of an autoencoder", self.autoencoder, _AUTOENCODER_KEYS),
        ]
        for kind, names, valid in named:
            for name in names:
                if name not in valid:
                    raise unknown(kind, name, valid)
        for task in self.tasks or ():
            get_prior(task)
        AutoencoderRecipe.parse(self.autoencoder, "autoencoder")
        if "paths" in self.analyses and not self.paths:
            raise ValueError('the analysis "paths" needs some: paths = [["L0H1", "M2", "output"]]')
        self._check_heeded()
        return self

    def _check_heeded(self) -> None:
        """A setting that no analysis heeds would silently do nothing."""
        for key in self.identity():
            users = [name for name, takes in ANALYSES.items() if key in takes.keys]
            if users and not set(users) & set(self.analyses):
                raise ValueError(f"{key} applies only to: {', '.join(users)}")
