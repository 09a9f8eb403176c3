"""What some edits cost a model: the rise in its loss at held-out points, beside controls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pandas as pd

from probes.results import Finding
from workbench.core.arrays import Array
from workbench.core.statistics import bootstrap, mean_interval
from workbench.interventions.held_out import loss_name, losses_with
from workbench.interventions.pairs import Pairs
from workbench.interventions.runs import on_twin
from workbench.models.hooked import Hooked
from workbench.models.twins import TWIN

MODEL = "model"
Edited = dict[tuple[str, Any], Array]
"""Each task's loss, by source and by what was edited."""


@dataclass(frozen=True, eq=False, repr=False)
class LossRises(Finding):
    """A subclass says what its edits are, and reads them in a sentence."""

    edit: ClassVar[str]
    """The column that tells the edits apart."""
    measure: str
    """"MSE", in units of each context's variance, or "log loss"."""
    intact: dict[str, Array]
    """Each task's loss without an edit, in the model and in its twin."""
    edited: Edited
    notes: tuple[str, ...] = ()

    @classmethod
    def measured(
        cls,
        model: Hooked,
        pairs: Pairs,
        run: Callable[[Hooked, bool], Edited],
        controls: bool,
        **fields: Any,
    ) -> Self:
        """`run(network, with_controls)` gives the losses. The twin is run without controls."""
        intact, edited = {MODEL: losses_with(model, pairs, {})}, run(model, controls)
        twin, notes = on_twin(
            model, lambda twin: (losses_with(twin, pairs, {}), run(twin, False)), controls
        )
        if twin:
            intact[TWIN] = twin[0]
            edited |= {(TWIN, item): values for (_, item), values in twin[1].items()}
        notes += fields.pop("notes", ())
        return cls(loss_name(pairs.n_classes), intact, edited, notes, **fields)

    def _before(self, source: str) -> Array:
        return self.intact[TWIN if source == TWIN else MODEL]

    def table(self) -> pd.DataFrame:
        """A row for each source and edit: its loss, and the rise with its 95% interval."""
        rows = [
            (source, item, after.mean(), *mean_interval(after - self._before(source)))
            for (source, item), after in self.edited.items()
        ]
        return pd.DataFrame(rows, columns=["source", self.edit, "loss", "rise", "low", "high"])

    def ratio(self, item: Any, source: str = MODEL) -> tuple[float, float, float]:
        """(value, low, high) of the loss under one edit, over the loss without it."""
        return bootstrap(lambda a, b: a / b, self.edited[source, item], self._before(source))

    def _beside(self, item: Any, control: str) -> str:
        """What one edit does, as far as the intervals tell it from nothing and from `control`."""
        own, before = self.edited[MODEL, item], self.intact[MODEL]
        rise, low, high = mean_interval(own - before)
        if low <= 0 <= high:
            return f"changes the {self.measure} by no clear amount ({low:+z.2g} to {high:+z.2g})"
        verb = "raises" if rise > 0 else "lowers"
        start, end = f"{before.mean():.3g}", f"{own.mean():.3g}"
        change = f"by {abs(rise):.2g}, from {start}" if start == end else f"from {start} to {end}"
        words = f"{verb} the {self.measure} {change}"
        if (control, item) not in self.edited:
            return words
        other = self.edited[control, item]
        _, low, high = mean_interval(own - other)
        how = "clearly more than" if low > 0 else "less than" if high < 0 else "not clearly unlike"
        return f"{words}, which is {how} the {other.mean():.3g} of {control}"

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.rises_figure(self.table(), self.edit, self.measure, self.sentence)
