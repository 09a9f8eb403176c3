"""`decode` and `decode_many`: a window of data to an explicit kernel."""

from pathlib import Path
from typing import Any

from workbench.core.progress import Progress, in_notebook
from workbench.decoders.base import Decoder
from workbench.decoders.loading import as_decoder
from workbench.kernels.decoded import DecodedKernel

DEFAULT_DECODER = "spectral"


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
    """
    return as_decoder(decoder or DEFAULT_DECODER, device).decode(x, y, refine)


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
    chosen = as_decoder(decoder or DEFAULT_DECODER, device)
    return chosen.decode_many(x, y, refine, progress=progress)
