"""A view that is words and a table rather than a figure."""

from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True)
class Summary:
    sentences: list[str]
    table: pd.DataFrame
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join([*self.sentences, self.table.to_string(index=False), *self.warnings])

    def show(self) -> None:
        print(self)
