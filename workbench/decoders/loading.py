"""Building and loading decoders."""

from functools import lru_cache
from pathlib import Path

from probes.seeding import seeded
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.decoders.bank_decoder import BankDecoder
from workbench.decoders.base import Decoder, DecoderConfig
from workbench.decoders.density import DensityDecoder
from workbench.decoders.filterbank import StoredFilterBank
from workbench.decoders.filterbank_summed import LocalFilterBank, PooledFilterBank
from workbench.decoders.lengthscales import LengthscaleDecoder
from workbench.decoders.patches import PatchDecoder
from workbench.decoders.peaks import PeakDecoder
from workbench.decoders.refiner import STEPS, Refiner
from workbench.decoders.series import SeriesDecoder
from workbench.decoders.spectra import Spectra
from workbench.decoders.spectral import LinearSpectralDecoder, SpectralDecoder
from workbench.models import checkpoints, registry
from workbench.models.hooked import Hooked

DEFAULT_DECODER = "spectral"
ARCHITECTURES: dict[str, type[Decoder]] = {
    "spectral": SpectralDecoder,
    "spectral-linear": LinearSpectralDecoder,
    "series": SeriesDecoder,
    "density": DensityDecoder,
    "patches": PatchDecoder,
    "lengthscales": LengthscaleDecoder,
    "peaks": PeakDecoder,
    "filterbank": StoredFilterBank,
    "filterbank-pooled": PooledFilterBank,
    "filterbank-local": LocalFilterBank,
    "refiner": Refiner,
}


def _is_a_folder(model: str) -> bool:
    named = [*checkpoints.shipped("model"), *registry.registered_models()]
    return model not in named and not registry.family_of(model)


def places_of_model(cfg: DecoderConfig, folder: Path | None) -> list[str]:
    """Its name, and for a stored decoder the places that a relative path may have meant."""
    if folder is None or not _is_a_folder(cfg.model):
        return [cfg.model]
    above = folder.resolve().parents
    nearby = [*(parent / cfg.model for parent in above), above[0] / Path(cfg.model).name]
    return list(filter(None, [cfg.model, cfg.model_folder, *map(str, nearby)]))


def _find_model(
    cfg: DecoderConfig, name: str, device: str | None, folder: Path | None
) -> tuple[Hooked, str]:
    """The PFN whose weights the decoder was trained on, and where it is."""
    faults = []
    for place in places_of_model(cfg, folder):
        try:
            model = registry.load(place, device)
        except InputError as fault:
            faults.append(fault)
            continue
        if cfg.model_hash in ("", checkpoints.fingerprint(model)):
            return model, place
        mismatch = f"Decoder {name!r} was trained on other weights than {place!r} now has."
        faults.insert(0, InputError(mismatch))
    raise faults[0]


def build_decoder(
    cfg: DecoderConfig, name: str, device: str | None = None, folder: Path | None = None
) -> Decoder:
    """An untrained decoder on its frozen PFN; `folder` is where `cfg` was read from."""
    model, place = _find_model(cfg, name, device, folder)
    cfg = cfg.replace(model_hash=checkpoints.fingerprint(model))
    if _is_a_folder(place):
        cfg = cfg.replace(model_folder=str(Path(place).resolve()))
    with seeded(cfg.seed):
        decoder = ARCHITECTURES[cfg.architecture](cfg, model, name)
    if isinstance(decoder, BankDecoder):
        decoder.refine_from = refine_from
    return decoder.to(model.device)


def load_decoder(name: str | Path = DEFAULT_DECODER, device: str | None = None) -> Decoder:
    """A fresh copy of a shipped decoder, or of the one in a folder."""
    folder = checkpoints.locate(name, "decoder")
    values, weights = checkpoints.read_checkpoint(folder, "decoder")
    decoder = build_decoder(DecoderConfig.parse(values, folder), folder.name, device, folder)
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


def refine_from(x: Array, y: Array, start: Spectra, steps: int = STEPS) -> Spectra:
    """Refine the kernels of tasks on one grid; x is on [-1, 1] and y is [tasks, M, points]."""
    refiner = as_decoder("refiner", str(start.log_weights.device))
    return refiner(x, y, start, steps)[-1]
