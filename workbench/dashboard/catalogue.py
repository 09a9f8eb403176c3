"""What a server offers. A browser only ever names a key of these tables, never a path."""

import re
from collections.abc import Sequence
from pathlib import Path

from workbench.core.errors import InputError
from workbench.core.files import read_versioned
from workbench.core.memo import memoised
from workbench.core.paths import cache_root
from workbench.dashboard.controls import Options, Settings, distinct
from workbench.dashboard.uploads import UPLOAD, Uploads
from workbench.decoders.base import DecoderConfig
from workbench.decoders.loading import ARCHITECTURES, places_of_model
from workbench.models import registry
from workbench.models.checkpoints import CONFIG_FILE, PRETRAINED, checkpoints_in, find, shipped
from workbench.models.hooked import Hooked
from workbench.models.sites import LAYER_SITES
from workbench.reading.examples import EXAMPLES
from workbench.reading.files import Upload, opened
from workbench.sweeps.folder import RECORD_FILE

OWN_SWEEP = "run-"


@memoised(16)
def loaded(name: str) -> Hooked:
    """Without looking the name up on disk, since each control asks at every move of a slider."""
    return registry.loaded(name)


def _config(folder: Path, kind: str) -> dict[str, object] | None:
    try:
        config = read_versioned(folder / CONFIG_FILE, kind, "config")["config"]
    except InputError:
        return None
    return config if isinstance(config, dict) else None


def _takes_one_input(config: dict[str, object]) -> bool:
    return config.get("n_inputs") == 1 or config.get("attention") in ("relevance", "table")


def _decodes_one_input(config: dict[str, object], folder: Path) -> bool:
    try:
        cfg = DecoderConfig.parse(config)
        models = filter(None, (find(place, "model") for place in places_of_model(cfg, folder)))
        reads_one = any(_takes_one_input(_config(model, "model") or {}) for model in models)
    except InputError:
        return False
    return reads_one and ARCHITECTURES[cfg.architecture].gives_kernel


class Catalogue:
    def __init__(
        self, models: Path | None = None, sweeps: Path | None = None, data: Sequence[Path] = ()
    ) -> None:
        """`models` is a folder of checkpoints, or another package's model as FAMILY:LOCATION.

        `data` are files of series or tables, which are read now and offered to every visitor.
        """
        self._served = {f"yours/{path.name}": opened(str(path)) for path in data}
        if len(self._served) < len(data):
            raise InputError("Two of the files to serve have the same name.")
        named = registry.registered_models()
        if models and registry.family_of(models):
            named.append(models.as_posix())
            models = None
        for folder in (models, sweeps):
            if folder and not folder.is_dir():
                raise InputError(f"{folder} is not a folder.")
        self._sweeps_root = (sweeps or Path.cwd()).resolve()
        own = checkpoints_in(models.resolve()) if models else {}
        if models and (models / CONFIG_FILE).exists():
            own[models.resolve().name] = models.resolve()
        self.models: dict[str, str] = {}
        """What to call each, and what to load it by."""
        self.decoders: dict[str, str] = {}
        self.autoencoders: dict[str, str] = {}
        """The user's own."""
        self.own_sites: list[str] = []
        """Those that only a registered or adapted model has."""
        builtin = {**shipped("model"), **shipped("decoder")}
        for name, folder in (builtin | {f"yours/{k}": v for k, v in own.items()}).items():
            self._add(name, folder, name if name in builtin else str(folder))
        offered = self.models | self.decoders | self.autoencoders
        if models and not any(name.startswith("yours/") for name in offered):
            raise InputError(f"{models} holds no checkpoint of a model or decoder with one input.")
        for name in named:
            self._add_named(name)
        self.uploads = Uploads()

    def _add_named(self, name: str) -> None:
        """Loading it now shows a fault when the server starts, and not on every card."""
        model = loaded(name)
        if model.takes(1):
            self.models[name] = name
            self.own_sites += [site for site in model.sites if site not in LAYER_SITES]

    def _add(self, name: str, folder: Path, source: str) -> None:
        if (model := _config(folder, "model")) and _takes_one_input(model):
            self.models[name] = source
        elif (decoder := _config(folder, "decoder")) and _decodes_one_input(decoder, folder):
            self.decoders[name] = source
        elif _config(folder, "autoencoder"):
            self.autoencoders[name] = source

    def file(self, key: str) -> str | Upload:
        return key if key in EXAMPLES else self.uploads.get(key)

    def upload_names(self, settings: Settings, key: str) -> Options:
        """The files that this browser tab has sent, and the one that the control `key` holds."""
        sent, chosen = settings.raw.get("uploads"), settings.value(key)
        names: dict[str, str] = {}
        for own in dict.fromkeys(map(str, [*(sent if isinstance(sent, list) else ()), chosen])):
            if upload := self.uploads.find(own):
                names[own] = distinct(upload.name, names.values())
            elif own == chosen and own.startswith(UPLOAD):
                names[own] = "An upload that is not here"
        return names

    def served_names(self) -> Options:
        return {key: file.name for key, file in self._served.items()}

    def tasks_file(self, key: str) -> Upload:
        return self._served.get(key) or self.uploads.get(key)

    def _sweeps(self) -> dict[str, Path]:
        found = {
            p.parent.name: p.parent for p in sorted(PRETRAINED.glob(f"results/*/{RECORD_FILE}"))
        }
        for pattern in (RECORD_FILE, f"*/{RECORD_FILE}", f"*/*/{RECORD_FILE}"):
            for record in sorted(self._sweeps_root.glob(pattern)):
                if not record.is_relative_to(cache_root().resolve() / "sweeps"):
                    found[f"./{record.parent.relative_to(self._sweeps_root).as_posix()}"] = (
                        record.parent
                    )
        return found

    def sweep_options(self) -> Options:
        return {
            name: name if name.startswith("./") else f"{name} (shipped)" for name in self._sweeps()
        }

    def sweep_folder(self, key: str) -> str:
        """A sweep started in a browser is private: its key is a secret that no list shows."""
        if secret := re.fullmatch(f"{OWN_SWEEP}([0-9a-f]{{32}})", key):
            return str(cache_root() / "sweeps" / f"{int(secret[1], 16):032x}")
        if folder := self._sweeps().get(key):
            return str(folder)
        raise InputError("There is no such sweep on this server.")
