"""Building and loading decoders."""

from functools import lru_cache
from pathlib import Path

from probes.seeding import seeded
from workbench.decoders.base import Decoder, DecoderConfig
from workbench.decoders.density import DensityDecoder
from workbench.decoders.filterbank import FilterBankDecoder
from workbench.decoders.peaks import PeakDecoder
from workbench.decoders.refiner import Refiner
from workbench.models import checkpoints
from workbench.support.errors import InputError

_ARCHITECTURES: dict[str, type[Decoder]] = {
    "density": DensityDecoder,
    "peaks": PeakDecoder,
    "filterbank": FilterBankDecoder,
    "refiner": Refiner,
}


def build_decoder(cfg: DecoderConfig, name: str, device: str | None = None) -> Decoder:
    """An untrained decoder on its frozen PFN."""
    model = checkpoints.load(cfg.model, device)
    found = checkpoints.fingerprint(model)
    if cfg.model_hash not in ("", found):
        raise InputError(
            f"Decoder {name!r} was trained on other weights than {cfg.model!r} now has."
        )
    with seeded(cfg.seed):
        decoder = _ARCHITECTURES[cfg.architecture](cfg.replace(model_hash=found), model, name)
    return decoder.to(model.device)


def load_decoder(name: str | Path = "density", device: str | None = None) -> Decoder:
    """A fresh copy of a shipped decoder, or of the one in a folder."""
    folder = checkpoints.locate(name, "decoder")
    values, weights = checkpoints.read_checkpoint(folder, "decoder")
    decoder = build_decoder(DecoderConfig.parse(values, folder), folder.name, device)
    checkpoints.install_weights(decoder, weights, folder)
    return decoder


@lru_cache(maxsize=16)
def _shipped(name: str, device: str | None) -> Decoder:
    return load_decoder(name, device)


@lru_cache(maxsize=1)
def _shipped_names() -> frozenset[str]:
    return frozenset(checkpoints.shipped("decoder"))


def as_decoder(decoder: Decoder | str | Path, device: str | None = None) -> Decoder:
    """Shipped decoders are loaded once; a folder is read each time, since it may have changed."""
    if isinstance(decoder, Decoder):
        return decoder
    read = _shipped if decoder in _shipped_names() else load_decoder
    return read(decoder, str(checkpoints.resolve_device(device)))
