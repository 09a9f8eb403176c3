"""How long each method of the paper's Table 1 takes."""

from typing import Literal

import pandas as pd
from pydantic import PositiveInt

from workbench.core.progress import Progress, in_notebook
from workbench.core.records import Tables
from workbench.core.specs import Spec
from workbench.paper.evaluation import comparison as methods
from workbench.paper.evaluation.suites import favourable, table_1

TIMED_DECODERS = ("filterbank-paper-single", "spectral")
_TIMED = (
    methods.FILTERBANK,
    methods.SPECTRAL,
    methods.PFN,
    methods.DEEP_KERNEL,
    methods.RANDOM_FEATURES,
)


class CookbookTime(Spec):
    kind: Literal["cookbook-time"] = "cookbook-time"
    description: str = ""
    n_tasks: PositiveInt = 9
    n_slow_tasks: PositiveInt = 5


def cookbook_time(spec: CookbookTime, progress: Progress = in_notebook) -> Tables:
    chosen = methods.only(_TIMED)
    lines = pd.concat(
        methods.compare(row, spec.n_tasks, spec.n_slow_tasks, chosen, progress).assign(row=row.name)
        for row in favourable(table_1())
    )
    return {"times": lines.groupby(["row", "method"], sort=False)["seconds"].median().reset_index()}
