"""`workbench autoencoder` and `features`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.console import (
    MODEL_NAMES,
    AsJson,
    Device,
    Force,
    Plugins,
    print_json,
    progress_bar,
    records,
    run_plugins,
    use_device,
)
from workbench.cli.data_flags import with_data_flags
from workbench.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from workbench.probing.features.autoencoder import Autoencoder
    from workbench.probing.features.report import FeatureReport

_MAX_FEATURES_SHOWN = 15
_SHOWN_COLUMNS = [
    *("feature", "quantity", "match", "firing"),
    *("ablated_mean", "random_mean", "ablated_log_std", "random_log_std"),
]


def _text(table: "pd.DataFrame") -> str:
    return table.to_string(index=False, float_format="{:.3g}".format)


def _print_report(found: "Autoencoder", report: "FeatureReport") -> None:
    best = report.features.nlargest(_MAX_FEATURES_SHOWN, "match")[_SHOWN_COLUMNS]
    print(f"{found}\n{report}\n\nThe features that follow a true quantity best:\n{_text(best)}")


@with_data_flags
def autoencoder(
    own_data: dict[str, Any],
    out: Annotated[Path, typer.Option(help="The folder to write, or to resume.")],
    recipe: Annotated[
        str | None, typer.Argument(help="A TOML file, or dva or dva-spectral; options override it.")
    ] = None,
    model: Annotated[str | None, typer.Option(help=MODEL_NAMES)] = None,
    site: Annotated[str | None, typer.Option(help="By default h.")] = None,
    layer: Annotated[int | None, typer.Option(help="By default the last.")] = None,
    n_features: int | None = None,
    k: Annotated[int | None, typer.Option("--k", help="Features active in a row.")] = None,
    steps: int | None = None,
    n_tasks: int | None = None,
    seed: int | None = None,
    force: Force = False,
    plugin: Plugins = None,
    device: Device = None,
) -> None:
    """Train a sparse autoencoder on a model's activations, and report on its features."""
    from workbench.core.specs import read_toml
    from workbench.models.checkpoints import config_path
    from workbench.models.registry import load
    from workbench.probing.features.recipe import AutoencoderRecipe
    from workbench.probing.features.training import run_recipe
    from workbench.sweeps.analysis import Analysis

    run_plugins(plugin)
    values = read_toml(config_path(recipe, "autoencoders", "recipe")) if recipe else {}
    options = {"model": model, "site": site, "layer": layer, "n_features": n_features}
    options |= {"k": k, "steps": steps, "seed": seed}
    values |= {name: value for name, value in options.items() if value is not None}
    parsed = AutoencoderRecipe.parse(values, recipe or "options")
    if own_data:
        tasks = Analysis.parse(own_data, "options").task_set()
        parsed = parsed.replace(tasks=tasks.sample(n_tasks) if n_tasks else tasks)
    elif n_tasks is not None:
        parsed = parsed.replace(tasks=parsed.tasks.replace(n_tasks=n_tasks))
    if parsed.model is None:
        raise InputError("Name the model with --model, or give a recipe that does.")
    with progress_bar() as progress:
        found = run_recipe(parsed, load(parsed.model, device), out, force, progress)
    _print_report(found, found.report())


def features(
    name: Annotated[str, typer.Argument(help="dva, dva-spectral or a folder.")] = "dva-spectral",
    feature: Annotated[int | None, typer.Option(help="Describe this feature alone.")] = None,
    model: Annotated[str | None, typer.Option(help="Where its model is now, if it moved.")] = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
    device: Device = None,
) -> None:
    """Show how good an autoencoder is, and what its features stand for and do."""
    from workbench.probing.features.autoencoder import load_autoencoder

    run_plugins(plugin)
    use_device(device)
    found = load_autoencoder(name, model)
    with progress_bar() as progress:
        report = found.report(progress=progress)
    if feature is None and as_json:
        print_json({"comparison": records(report.table()), "features": records(report.features)})
    elif feature is None:
        _print_report(found, report)
    elif as_json:
        one = report.feature(feature)
        (facts,) = records(report.features[report.features["feature"] == feature])
        print_json({**facts, "examples": records(one.examples), "tuning": records(one.tuning)})
    else:
        one = report.feature(feature)
        print(f"{one}\n\n{_text(one.effects())}\n\nIts top tasks:\n{_text(one.examples)}")
