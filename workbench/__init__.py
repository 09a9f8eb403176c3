"""PFN Workbench. Names load on first use, so importing the package costs nothing."""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "load": "models.registry",
    "register_model": "models.registry",
    "inspect": "sweeps.inspection",
    "attach": "models.attached",
    "collect": "models.activations.collection",
    "probe": "probing.study",
    "data_efficiency": "probing.study",
    "layer_similarity": "probing.comparing",
    "probe_transfer": "probing.comparing",
    "sweep": "sweeps.grid",
    "read_sweep": "sweeps.folder",
    "train_autoencoder": "probing.features.training",
    "load_autoencoder": "probing.features.autoencoder",
    "run_experiment": "paper.attention.experiments",
    "load_results": "paper.attention.results",
    "decode": "decoders.decoding",
    "decode_many": "decoders.decoding",
    "load_decoder": "decoders.loading",
    "SpectralRegressor": "series.regressor",
    "TableRegressor": "models.table_estimators",
    "TableClassifier": "models.table_estimators",
    "evaluate_table": "interventions.explaining.evaluation",
    "load_kernel": "kernels.decoded",
    "discover": "series.pipeline",
    "train": "decoders.recipes",
    "plot": "figures",
    "save_figure": "figures",
    "register_prior": "tasks",
    "Signal": "tasks",
    "TaskSet": "tasks",
    "InputError": "core.errors",
}
__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(import_module(f"workbench.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
