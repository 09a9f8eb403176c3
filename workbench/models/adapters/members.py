"""One ensemble member of a fitted estimator: its network, and the table as that network gets it.

An estimator turns the user's table into numbers, and each member then transforms and shuffles those
in its own way. The package's code does both here, on a copy of the estimator.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, MissingPart, Setting
from workbench.models.adapters.base import Adapter
from workbench.models.inputs import location_and_scale

MemberTask = tuple[Array, Array, Array]
"""x, y and x_query, as one member's network gets them."""
_COLUMNS_AT_ONCE = 32


@dataclass
class _Intercepted(Exception):
    table: Any


class Preprocessing:
    """What a fitted estimator does to a table before one member's pass. A package subclasses it."""

    trial_values: tuple[float, ...]
    """Put in a column in place of 0, one of them changes every input that is made from it."""

    def __init__(self, estimator: Any, member: int) -> None:
        self.estimator, self.member = estimator, member
        self.copy = copy.deepcopy(estimator)
        if not isinstance(member, int | np.integer) or member not in range(self.n_members):
            last = self.n_members - 1
            raise InputError(Setting("member", member), f" is not among the members, 0 to {last}.")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # a twin has other weights, and the same preprocessing

    @property
    def n_members(self) -> int:
        raise NotImplementedError

    def class_numbers(self) -> Array:
        """The number that this member gives to each of the estimator's `classes_`."""
        raise NotImplementedError

    def sources(self) -> list[int]:
        """For each column of `numbers`, the position of the user's column that it comes from."""
        raise NotImplementedError

    def numbers(self, table: Any) -> Array:
        """New rows, as the estimator hands them to its members."""
        raise NotImplementedError

    def transformed(self, numbers: Array) -> MemberTask:
        raise NotImplementedError

    def untransformed(self, y: Array) -> Array:
        """A column of a regressor's y, from this member's scale to the user's."""
        raise NotImplementedError

    def _given_to(self, owner: Any, method: str, table: Any) -> Array:
        """What the estimator's own `predict` passes to a method, where it is then stopped."""

        def stop(given: Any, **options: Any) -> None:
            raise _Intercepted(given)

        setattr(owner, method, stop)
        try:
            self.copy.predict(table)
        except _Intercepted as stopped:
            return stopped.table
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"The estimator does not take these rows: {error}") from error
        finally:
            delattr(owner, method)
        raise InputError("This estimator predicts without its network.")

    @cached_property
    def context(self) -> tuple[Array, Array]:
        return self.transformed(np.zeros((1, len(self.sources()))))[:2]

    @cached_property
    def dependence(self) -> Array:
        """[input, column of the user's]: whether a change in the column changes the input."""
        sources, n_values = np.array(self.sources()), len(self.trial_values)
        depends = np.zeros((self.context[0].shape[1], self.estimator.n_features_in_), bool)
        for start in range(0, len(sources), _COLUMNS_AT_ONCE):
            changed = np.arange(len(sources))[start : start + _COLUMNS_AT_ONCE].repeat(n_values)
            rows = np.zeros((1 + len(changed), len(sources)))
            rows[1 + np.arange(len(changed)), changed] = np.resize(self.trial_values, len(changed))
            inputs = self.transformed(rows)[2]
            row, moved = np.nonzero(~np.isclose(inputs[1:], inputs[0], 1e-6, 0, equal_nan=True))
            depends[moved, sources[changed[row]]] = True
        return depends


class Member(Adapter):
    """An adapter with a fitted estimator's preprocessing; see `attach`."""

    _preprocessing: Preprocessing

    def _adopt(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        self.regresses = not hasattr(self.estimator, "classes_")
        if self.regresses:
            self.max_classes = 0
        elif (n_classes := len(self.estimator.classes_)) not in range(2, self.max_classes + 1):
            raise InputError(
                f"This estimator has {n_classes} class(es), and one pass of its network takes 2 to "
                f"{self.max_classes}."
            )

    @property
    def estimator(self) -> Any:
        """The user's own."""
        return self._preprocessing.estimator

    @property
    def n_members(self) -> int:
        """How many passes the estimator averages."""
        return self._preprocessing.n_members

    @property
    def classes(self) -> Array | None:
        """The user's labels in the order of this member's logits; None for a regressor."""
        if self.regresses:
            return None
        return self._preprocessing.copy.classes_[np.argsort(self._preprocessing.class_numbers())]

    def task(self, X_new: Any) -> MemberTask:
        """(x, y, x_query): the fitted table, in its order, and new rows, as this network gets them.

        y holds positions in `classes`, or the target as this member has scaled and transformed it.
        """
        with self.lock:
            return self._preprocessing.transformed(self._preprocessing.numbers(X_new))

    def as_target(self, values: Any) -> Array:
        """Of a regressor: values on the scale of `task`'s y, in the units of the user's target."""
        if not self.regresses:
            raise MissingPart("This model has no scale of y: its `classes` name its outputs.")
        values = as_finite(values, "values")
        return self._preprocessing.untransformed(values.reshape(-1, 1)).reshape(values.shape)

    def _cells(self, x: Array) -> Array | None:
        """The cell of the stream that holds each input, or -1; None if a row is one vector."""
        return None

    def columns(self) -> pd.DataFrame:
        """Columns input, cell and column: a row for each user's column that an input is made from.

        `cell` is the input's place in a row of the stream, and is missing where a row is one token.
        """
        with self.lock:
            inputs, columns = self._preprocessing.dependence.nonzero()
            cells = self._cells(self._preprocessing.context[0])
        names = getattr(self.estimator, "feature_names_in_", None)
        named = [f"x{column}" if names is None else names[column] for column in columns]
        cell = pd.Series(-1 if cells is None else cells[inputs], range(len(inputs)), "Int64")
        return pd.DataFrame({"input": inputs, "cell": cell.mask(cell < 0), "column": named})

    def _units(self, y: Any) -> tuple[Tensor, Tensor]:
        """Any y gets the mean and deviation of the member's own, which thus goes in as it is."""
        location, scale = super()._units(y)
        fitted = torch.from_numpy(self._preprocessing.context[1])[None].to(location)
        own_location, own_scale = location_and_scale(fitted)
        return location - own_location * scale / own_scale, scale / own_scale
