"""The table of what reproduces, from the same results as the figures."""

from collections.abc import Iterable
from dataclasses import asdict

import pandas as pd

from workbench.paper.decoder_claims import decoder_claims
from workbench.paper.items import item
from workbench.paper.probe_claims import probe_claims
from workbench.paper.run import Run
from workbench.paper.slide_claims import slide_claims
from workbench.paper.tables import Table
from workbench.paper.verdicts import Claim, explain

_TITLES = {
    "claim": "Claim",
    "theirs": "Theirs",
    "ours": "Ours",
    "harder": "Harder variant",
    "control": "Control or baseline",
    "n_tasks": "Tasks",
    "verdict": "Verdict",
}


def claims_table(data: pd.DataFrame) -> Table:
    verdicts = data["verdict"].str.cat(data["cause"].fillna(""), sep=". ").str.removesuffix(". ")
    shown = data.assign(verdict=verdicts)[list(_TITLES)]
    return Table(data, shown.rename(columns=_TITLES))


def _with_causes(claims: Iterable[Claim]) -> list[dict[str, object]]:
    return [asdict(claim) | {"cause": explain(claim)} for claim in claims]


@item("reproduction", "What reproduces")
def reproduction(run: Run) -> Table:
    """Each quantitative claim of the kernel paper and the slides. Square brackets hold 95%
    intervals, and verdicts follow fixed rules, which the manual's "What reproduces" gives."""
    papers = [*probe_claims(run), *decoder_claims(run)]
    # The causes were worked out for the shipped models, which the slides' rows always use.
    rows = list(map(asdict, papers)) if run.options.model else _with_causes(papers)
    return claims_table(pd.DataFrame(rows + _with_causes(slide_claims(run))))
