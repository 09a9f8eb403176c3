"""What a sweep's TOML file may say."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from probes.splits import MIN_TASKS
from workbench.core.errors import InputError
from workbench.core.specs import OneOrMore, Spec, read_toml
from workbench.models.checkpoints import config_path
from workbench.probing.study import CONTROLS, Pooling, ProbeKind, check_controls
from workbench.sweeps.analysis import AnalysisSpec
from workbench.tasks.registry import get_prior


class SweepSpec(Spec):
    """The TOML file of a sweep of probes; every list is an axis of the grid."""

    description: str = ""
    models: OneOrMore[str] = ("dva",)
    tasks: OneOrMore[str] = ("frequency",)
    sites: OneOrMore[str] = ("h",)
    layers: OneOrMore[int] | Literal["all"] | None = None
    heads: OneOrMore[NonNegativeInt] | Literal["all"] | None = None
    poolings: OneOrMore[Pooling] = ("mean",)
    probes: OneOrMore[ProbeKind] = ("ridge",)
    seeds: OneOrMore[NonNegativeInt] = (0,)
    alpha: PositiveFloat | None = None
    max_epochs: PositiveInt | None = None
    """For the probes that are networks, in place of their own limit."""
    controls: tuple[str, ...] = CONTROLS
    n_tasks: int = Field(2000, ge=MIN_TASKS)
    n_context: int = Field(200, ge=2)

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_controls(self.controls)
        for task in self.tasks:
            get_prior(task)
        return self


AnySpec = SweepSpec | AnalysisSpec


def kind_of_spec(values: Any) -> type[AnySpec]:
    """A spec that names `analyses` runs those, and any other runs probes."""
    is_of_analyses = isinstance(values, dict) and "analyses" in values
    return AnalysisSpec if is_of_analyses or isinstance(values, AnalysisSpec) else SweepSpec


def parse_spec(values: Any, source: object = "sweep spec") -> AnySpec:
    """A spec that sets nothing is more likely a file saved too early than a wish for defaults."""
    if isinstance(values, dict) and not values.keys() - {"description"}:
        raise InputError(f'{source} is empty. It needs a setting, such as tasks = ["frequency"].')
    return kind_of_spec(values).parse(values, source)


def read_spec(name: str | Path) -> AnySpec:
    """From a TOML file or the name of a shipped spec."""
    path = config_path(name, "sweeps", "sweep spec")
    return parse_spec(read_toml(path), path)
