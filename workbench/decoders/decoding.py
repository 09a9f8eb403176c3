"""`decode` and `decode_many`: a window of data to an explicit kernel."""

from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.dates import as_numbers
from workbench.core.progress import Progress, in_notebook
from workbench.decoders.base import Decoder
from workbench.decoders.loading import as_decoder
from workbench.decoders.windows import as_many_tasks, as_one_task, onto_window
from workbench.kernels.decoded import DecodedKernel
from workbench.models.pfn.crowding import is_crowded

DEFAULT_DECODER, FOR_CROWDED_X = "spectral", "density"


def decode(
    x: Any,
    y: Any,
    refine: bool = False,
    *,
    decoder: Decoder | str | Path | None = None,
    device: str | None = None,
) -> DecodedKernel:
    """The kernel behind one window; y is [points], or [M, points] for M realisations.

    x is [points], or [points, n_inputs] for an additive kernel. It is mapped onto [-1, 1] if it
    lies elsewhere, and the kernel comes back in the units of x and y. The decoder resolves up to
    36 cycles a window, and refuses faster ones; for those use `discover`.

    Without a `decoder` it is `spectral`, or `density` if x is crowded; `source` says which.
    """
    if decoder is None:
        inputs = as_one_task(as_numbers(x)[0], y)[0].T
        windows, _ = onto_window(inputs[np.ptp(inputs, axis=1) > 0])
        decoder = FOR_CROWDED_X if is_crowded(windows).any() else DEFAULT_DECODER
    return as_decoder(decoder, device).decode(x, y, refine)


def decode_many(
    x: Any,
    y: Any,
    refine: bool = False,
    *,
    decoder: Decoder | str | Path | None = None,
    device: str | None = None,
    progress: Progress = in_notebook,
) -> list[DecodedKernel]:
    """`decode` for each series of y: [series, points], or [series, M, points].

    x is [points], or [series, points]. Series on one grid share all that depends on x alone.
    """
    if decoder is not None:
        return as_decoder(decoder, device).decode_many(x, y, refine, progress=progress)
    grids, values = as_many_tasks(as_numbers(x)[0], y)
    names = np.where(is_crowded(onto_window(grids)[0]), FOR_CROWDED_X, DEFAULT_DECODER)
    kernels: dict[int, DecodedKernel] = {}
    for name in set(names.tolist()):
        series = np.flatnonzero(names == name)
        own_x = x if len(series) == len(names) else np.asarray(x)[series]  # dates stay dates
        chosen = as_decoder(name, device)
        found = chosen.decode_many(own_x, values[series], refine, progress=progress)
        kernels.update(zip(series.tolist(), found, strict=True))
    return [kernels[series] for series in range(len(names))]
