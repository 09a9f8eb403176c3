"""Figures that the kernel paper prints. Those of its decoders are in `evaluation.suites`."""

TABLE_3 = {
    "frequency": ("One frequency", {"h": 0.98, "v": 0.21, "h+v": 0.99}),
    "two-frequencies": ("Two frequencies", {"h": 0.96, "v": 0.0, "h+v": 0.96}),
    "two-with-amplitudes": ("Two, with amplitudes", {"h": 0.5, "v": 0.0, "h+v": 0.5}),
}
TABLE_4 = {
    "frequency": (1, (0.999, 0.0, 1.0, 1.0, 0.0, 1.0)),
    "two-frequencies": (2, (0.982, 0.0, 0.983, 0.991, 0.0, 0.991)),
    "two-with-amplitudes": (4, (0.560, 0.0, 0.564, 0.610, 0.0, 0.602)),
    "three-with-amplitudes": (6, (0.333, 0.0, 0.342, 0.404, 0.0, 0.399)),
}
"""Each task's number of parameters, and its R² for `TABLE_4_COLUMNS`."""
TABLE_4_COLUMNS = [
    (pooling, site) for pooling in ("mean", "attention") for site in ("h", "v", "h+v")
]
TABLE_1_PFN = {
    "rbf": 6.56e-5,
    "periodic": 1.01e-2,
    "rbf+periodic": 7.31e-3,
    "rbf*periodic": 8.71e-3,
    "sm1": 2.25e-4,
    "sm2": 2.30e-4,
    "sm4": 2.46e-4,
}
