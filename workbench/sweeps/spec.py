"""What a sweep's TOML file may say, and the runs that it stands for."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, model_validator

from workbench.core.errors import InputError, unknown
from workbench.core.specs import OneOrMore, Spec, read_toml
from workbench.models.checkpoints import config_path
from workbench.models.hooked import Hooked
from workbench.sweeps.analyses import ANALYSES
from workbench.sweeps.analysis import Analysis, Row

_ALL = "all"
_OF_THE_MODEL = {"layers": lambda model: model.layers, "heads": lambda model: model.heads}
"""The axes that may be "all"."""


def _axis_key(field: str) -> str:
    return field if field == "vary" else f"{field}s"


def _fields_by_key(name: str) -> dict[str, str]:
    fields = ANALYSES[name].model_fields
    return {key: field for field in fields for key in (_axis_key(field), field)}


class SweepSpec(Spec):
    """A sweep's TOML file. Any other key is a setting of one of its analyses.

    A setting's plural, such as `seeds`, lists its values, and makes it an axis of the grid.
    A table with an analysis's name holds settings for that analysis alone.
    """

    model_config = ConfigDict(extra="allow")
    description: str = ""
    analyses: OneOrMore[str] = ("probe",)
    models: OneOrMore[str] | None = None
    """Any names that `load` takes; by default dva for probes, and otherwise dva-spectral."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.analyses:
            if name not in ANALYSES:
                raise unknown("analysis", name, ANALYSES)
        for key, value in self._given().items():
            if key in self.analyses and isinstance(value, dict):
                for own in value.keys() - _fields_by_key(key).keys():
                    raise unknown(f"setting of {key}", own, _fields_by_key(key))
            else:
                self._check_used(key, value)
        for name in self.analyses:
            list(self.runs(name))
        return self

    def _check_used(self, key: str, value: Any) -> None:
        """A setting that no analysis of this sweep uses would silently do nothing."""
        users = [name for name in ANALYSES if key in _fields_by_key(name)]
        if not users:
            valid = (own for name in self.analyses for own in _fields_by_key(name))
            raise unknown("key", key, dict.fromkeys([*type(self).model_fields, *valid]))
        defaults = [ANALYSES[u].model_fields[_fields_by_key(u)[key]].default for u in users]
        is_default = all(value in (default, [default]) for default in defaults)
        if not (is_default or set(users) & set(self.analyses)):
            raise ValueError(f"{key} applies only to: {', '.join(users)}")

    def _given(self) -> dict[str, Any]:
        """JSON's null, an empty table and an empty list of paths set nothing."""
        given = (self.model_extra or {}).items()
        return {k: v for k, v in given if v is not None and v != {} and (k, v) != ("paths", [])}

    @property
    def model_names(self) -> tuple[str, ...]:
        return self.models or (ANALYSES[self.analyses[0]].default_model,)

    def _grid(self, name: str, model: Hooked | None) -> tuple[Row, dict[str, Any]]:
        """An analysis's fixed settings, and its axes. With no model, "all" stands for one."""
        given, fields = self._given(), _fields_by_key(name)
        if isinstance(given.get(name), dict):
            own = given.pop(name)
            given |= own
        fixed, axes = {}, {}
        for key in [key for key in given if key in fields]:
            value = given[key]
            if key != _axis_key(fields[key]) or (key == fields[key] and isinstance(value, str)):
                fixed[key] = value
            elif key in _OF_THE_MODEL and value == _ALL:
                axes[fields[key]] = _OF_THE_MODEL[key](model) if model else [0]
            elif isinstance(value, list | tuple | range) and value:
                axes[fields[key]] = value
            else:
                raise ValueError(f"{key} must be a list of one or more values")
        if both := fixed.keys() & axes.keys():
            raise ValueError(f"{min(both)} and {_axis_key(min(both))} cannot both be given")
        order = dict.fromkeys([*ANALYSES[name].cell_keys, *axes])
        return fixed, {field: axes[field] for field in order if field in axes}

    def has_the_runs_of(self, other: "SweepSpec") -> bool:
        """However the two spell them."""
        return self._outline() == other._outline()

    def _outline(self) -> tuple[Any, ...]:
        runs = [run for name in self.analyses for run, _ in self.runs(name)]
        whole_axes = {key for key, value in self._given().items() if value == _ALL}
        return self.model_names, runs, whole_axes

    def runs(self, name: str, model: Hooked | None = None) -> Iterator[tuple[Analysis, Row]]:
        """Each run of one analysis, with the settings that tell it from the others."""
        fixed, axes = self._grid(name, model)
        for values in product(*axes.values()):
            run = ANALYSES[name].parse(fixed | dict(zip(axes, values, strict=True)), name)
            yield run, run.settings(axes)


def parse_spec(values: Any, source: object = "sweep spec") -> SweepSpec:
    """A spec that sets nothing is more likely a file saved too early than a wish for defaults."""
    if isinstance(values, dict) and not values.keys() - {"description"}:
        raise InputError(f'{source} is empty. It needs a setting, such as tasks = ["frequency"].')
    return SweepSpec.parse(values, source)


def read_spec(name: str | Path) -> SweepSpec:
    """From a TOML file or the name of a shipped spec."""
    path = config_path(name, "sweeps", "sweep spec")
    return parse_spec(read_toml(path), path)
