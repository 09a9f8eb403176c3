"""The table of what reproduces, from the same results as the figures."""

from dataclasses import asdict

import pandas as pd

from workbench.paper.decoder_claims import decoder_claims
from workbench.paper.items import item
from workbench.paper.probe_claims import probe_claims
from workbench.paper.run import Run
from workbench.paper.slide_claims import slide_claims
from workbench.paper.tables import Table


@item("reproduction", "What reproduces")
def reproduction(run: Run) -> Table:
    """Each quantitative claim of the kernel paper and the slides. Square brackets hold 95%
    intervals, and verdicts follow fixed rules, which the manual's Reproduction page gives."""
    claims = [*probe_claims(run), *decoder_claims(run), *slide_claims(run)]
    data = pd.DataFrame(map(asdict, claims))
    titles = ["Claim", "Theirs", "Ours", "Control or baseline", "Verdict"]
    return Table(data, data.set_axis(titles, axis=1))
