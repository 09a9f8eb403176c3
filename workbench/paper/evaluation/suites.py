"""The task sets on which decoders are judged, and the paper's printed figures for them."""

from dataclasses import dataclass, replace
from typing import Any

from workbench.tasks import TaskSet

SMOOTH = "smooth"
PAPER_POINTS = 200
"""The size of the paper's fixed grid, from its Table 5."""
FAMILY_NAMES = {
    "sm1": "One peak",
    "sm2": "Two peaks",
    "sm4": "Four peaks",
    "rbf": "RBF",
    "periodic": "Periodic",
    "rbf+periodic": "RBF + periodic",
    "rbf*periodic": "RBF × periodic",
    "matern12": "Matérn 1/2",
    "matern32": "Matérn 3/2",
    "matern52": "Matérn 5/2",
}


@dataclass(frozen=True)
class Row:
    name: str
    tasks: TaskSet
    paper_oracle: float | None = None
    paper_decoder: float | None = None
    n_support: int = 1
    """Realisations that a method sees. If there are more, the rest are the ones predicted."""
    support_points: int | None = None
    """If given, a method sees realisations on an even grid of this many points instead."""


_BASE: dict[str, Any] = {
    "n_context": 100,
    "n_query": 50,
    "spacing": "random",
    "draw": "exact",
    "batch_size": 1,
}


def _cookbook(family: str, seed: int, scale: float, periodic: float, **more: Any) -> TaskSet:
    """Lengthscales lie within a factor of 1.25 of `scale`, and of `periodic` in that kernel."""
    options = {
        "families": [family],
        "lengthscales": (scale / 1.25, scale * 1.25),
        "periodic_lengthscales": (periodic / 1.25, periodic * 1.25),
    }
    return TaskSet.parse({**_BASE, "prior": "cookbook", "options": options, "seed": seed, **more})


# The paper gives no lengthscales. These bring the true kernel's MSE near its oracle column, and
# were fixed before any decoder was scored. Columns: family, the two lengthscales, the paper's
# oracle and the paper's decoder.
_TABLE_1 = (
    ("rbf", 0.19, 1.0, 2.89e-5, 2.52e-3),
    ("periodic", 1.0, 0.18, 1.99e-3, 2.78e-2),
    ("rbf+periodic", 0.19, 0.115, 9.12e-3, 1.80e-2),
    ("rbf*periodic", 0.19, 0.6, 3.50e-3, 2.11e-2),
    ("sm1", 1.0, 1.0, 7.90e-5, 1.04e-3),
    ("sm2", 1.0, 1.0, 2.66e-5, 5.73e-4),
    ("sm4", 1.0, 1.0, 1.47e-5, 2.54e-3),
)
_TABLE_6 = (
    ("periodic", 1.0, 0.3, 1.33e-4, 1.21e-1),
    ("sm1", 1.0, 1.0, 1.13, 6.15e-4),
    ("sm2", 1.0, 1.0, 1.45e-4, 1.14e-4),
    ("sm4", 1.0, 1.0, 1.17e-4, 2.99e-4),
    ("rbf", 0.19, 1.0, 1.34e-4, 4.76e-3),
    ("matern12", 0.135, 1.0, 9.50e-2, 1.78e-1),
    ("matern32", 0.035, 1.0, 1.14e-1, 2.21e-1),
    ("matern52", 0.023, 1.0, 1.61e-1, 2.94e-1),
)
_TABLE_2 = {
    5: {
        "rbf": (1.3e-4, 2.9e-4),
        "sm1": (1.1e-4, 3.0e-4),
        "sm2": (1.2e-4, 2.4e-4),
        "sm4": (1.3e-4, 2.9e-4),
        "periodic": (2.6e-4, 9.5e-3),
    },
    10: {
        "rbf": (1.30e-4, 3.25e-4),
        "sm1": (1.15e-4, 4.01e-4),
        "sm2": (3.19e-4, 5.38e-4),
        "sm4": (2.06e-4, 4.56e-4),
        "periodic": (2.71e-4, 2.32e-3),
    },
}


def describe(row_name: str) -> str:
    family, _, size = row_name.partition(" ")
    return ", ".join(filter(None, (FAMILY_NAMES.get(family, family), size)))


def table_1() -> list[Row]:
    rows = [
        Row(family, _cookbook(family, 7100 + i, scale, periodic), oracle, decoder)
        for i, (family, scale, periodic, oracle, decoder) in enumerate(_TABLE_1)
    ]
    return [*rows, Row("triangle", TaskSet.parse({**_BASE, "prior": "triangle", "seed": 7190}))]


def table_6() -> list[Row]:
    return [
        Row(
            family,
            _cookbook(family, 7600 + i, scale, periodic, realisations=36),
            oracle,
            decoder,
            16,
        )
        for i, (family, scale, periodic, oracle, decoder) in enumerate(_TABLE_6)
    ]


def smooth_variants(rows: list[Row]) -> list[Row]:
    """The periodic rows again at a periodic lengthscale near 1, which is most libraries' default.

    The sharper kernels have much of their variance above the filter bank's 3 Hz.
    """
    smooth = {"periodic_lengthscales": (1 / 1.25, 1.25)}
    return [
        replace(
            row,
            name=f"{row.name} {SMOOTH}",
            tasks=row.tasks.replace(options=row.tasks.options | smooth),
        )
        for row in rows
        if "periodic" in row.name
    ]


def favourable(rows: list[Row]) -> list[Row]:
    """The rows that the paper has, each periodic one replaced by its smooth variant."""
    return [(smooth_variants([row]) or [row])[0] for row in rows if row.paper_decoder]


def table_2(spacing: str) -> list[Row]:
    """`spacing` is "sorted", as in the paper, or "random"."""
    rows: list[Row] = []
    for n_inputs, families in _TABLE_2.items():
        for family, paper in families.items():
            values = {
                **_BASE,
                "prior": "additive",
                "options": {"families": [family], "active": (2, 4 if n_inputs == 5 else 6)},
                "n_inputs": n_inputs,
                "domain": (0.0, 1.0),
                "spacing": spacing,
                "n_context": 500,
                "realisations": 36,
                "seed": 7200 + len(rows),
            }
            oracle, decoder = paper if spacing == "sorted" else (None, None)
            rows.append(Row(f"{family} {n_inputs}-D", TaskSet.parse(values), oracle, decoder, 16))
    return rows


def _noisy_mixtures(seed: int, **more: Any) -> list[Row]:
    rows = []
    for peaks in (1, 2, 4):
        options = {"peaks": (peaks, peaks), "noise": (0.1, 0.1)}
        values = {**_BASE, "prior": "spectral-mixture", "options": options, "seed": seed + peaks}
        rows.append(Row(f"sm{peaks}", TaskSet.parse(values | more)))
    return rows


def forecast_test(seed: int = 7700) -> list[Row]:
    """100 points on [-1, 1], queries on [1, 2], noise 0.1."""
    return _noisy_mixtures(seed, beyond=1.0)


def sparse_test(seed: int = 7800) -> list[Row]:
    """16 points on [-1, 1], queries inside, noise 0.1."""
    return _noisy_mixtures(seed, n_context=16)
