"""How long each method of the paper's Table 1 takes."""

from typing import Literal

import pandas as pd
from pydantic import PositiveInt

from workbench.decoders.evaluation import comparison as methods
from workbench.decoders.evaluation.suites import table_1
from workbench.support.progress import Progress, silent
from workbench.support.records import Tables
from workbench.support.specs import Spec

TIMED_DECODERS = ("filterbank-single", "density")
_TIMED = (
    methods.FILTERBANK,
    methods.OURS,
    methods.PFN,
    methods.DEEP_KERNEL,
    methods.RANDOM_FEATURES,
)


class CookbookTime(Spec):
    kind: Literal["cookbook-time"] = "cookbook-time"
    description: str = ""
    n_tasks: PositiveInt = 21
    n_slow_tasks: PositiveInt = 3


def cookbook_time(spec: CookbookTime, progress: Progress = silent) -> Tables:
    chosen = methods.only(_TIMED)
    lines = pd.concat(
        methods.compare(row, spec.n_tasks, spec.n_slow_tasks, chosen, progress).assign(row=row.name)
        for row in table_1()
        if row.paper_decoder
    )
    return {"times": lines.groupby(["row", "method"], sort=False)["seconds"].median().reset_index()}
