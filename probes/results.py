"""What every result can do: give a table, draw itself, and show itself in a notebook."""

from html import escape
from typing import Any

import pandas as pd

_MAX_ROWS_SHOWN = 16
_MAX_COLUMNS_SHOWN = 12


class Result:
    notes: tuple[str, ...] = ()
    """What a reader should know beside the numbers, such as why a control is left out."""

    def table(self) -> pd.DataFrame:
        """The result's numbers."""
        raise NotImplementedError

    def plot(self) -> Any:
        """The result as a Plotly figure."""
        raise NotImplementedError

    def _caption(self) -> str:
        return type(self).__name__

    def _repr_html_(self) -> str:
        table = self.table().to_html(
            index=False,
            border=0,
            max_rows=_MAX_ROWS_SHOWN,
            max_cols=_MAX_COLUMNS_SHOWN,
            float_format="{:.4g}".format,
        )
        caption = "<br>".join(map(escape, [*self._caption().splitlines(), *self.notes]))
        # The classes keep Jupyter from reading a user's dollar signs as LaTeX.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{caption}</p>{table}</div>'


class Finding(Result):
    """A result that can be said in a sentence, which is how it prints."""

    @property
    def sentence(self) -> str:
        """The finding in words."""
        raise NotImplementedError

    def _caption(self) -> str:
        return self.sentence

    def __repr__(self) -> str:
        return "\n".join([self.sentence, *self.notes])
