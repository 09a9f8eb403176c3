"""How well each filter bank finds peaks, which the paper shows only in pictures."""

import pandas as pd

from workbench.decoders.filterbank import ACTIVE, PRECISION, RECALL, FilterBank
from workbench.paper.evaluation.peak_finding import peak_finding
from workbench.paper.evaluation.suites import PAPER_POINTS
from workbench.paper.items import item
from workbench.paper.run import Run
from workbench.paper.tables import Table, interval, number
from workbench.tasks import TaskSet

_DECODERS = {
    16: ("filterbank-spectral-multi", "filterbank-pooled-multi", "filterbank-paper-multi"),
    1: ("filterbank-spectral-single", "filterbank-paper-single"),
}
"""By the number of realisations."""


def peaks_table(data: pd.DataFrame) -> Table:
    shown = []
    keys = ["realisations", "method", "threshold"]
    for (count, method, threshold), rows in data.fillna("").groupby(keys, sort=False):
        scores = rows.set_index("score")[["value", "low", "high"]]
        shown.append(
            {
                "Realisations": count,
                "Method": method,
                "Threshold": threshold,
                "Recall, %": interval(tuple(100 * scores.loc[RECALL]), ".0f"),
                "Precision, %": number(100 * scores["value"][PRECISION], ".0f"),
                "Active bins per true peak": number(scores["value"][ACTIVE], ".1f"),
            }
        )
    return Table(data, pd.DataFrame(shown))


@item("filter-bank-peaks", "Peaks that the filter banks find")
def filter_bank_peaks(run: Run) -> Table:
    """Mixtures of 1 to 4 peaks on the paper's fixed grid. Recall is the share of true peaks within
    one bin of an active bin, with its 95% interval; precision is the converse."""
    tables = []
    for count, names in _DECODERS.items():
        decoders = [found for found in map(run.decoder, names) if isinstance(found, FilterBank)]
        tasks = TaskSet(
            prior="spectral-mixture",
            n_tasks=run.size(100, 10, 2),
            n_context=run.size(PAPER_POINTS, PAPER_POINTS, 24),
            realisations=count,
            draw="exact",
            seed=run.seed(8600),
        )
        tables.append(peak_finding(decoders, tasks, run.progress))
    return peaks_table(pd.concat(tables, ignore_index=True))
