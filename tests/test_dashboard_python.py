"""Each card's Python uses only public names, runs, and gives the numbers that the card shows."""

import ast
from importlib import import_module
from pathlib import Path
from urllib.parse import parse_qsl

import numpy as np
import pandas as pd
import peers
import plotly.graph_objects as go
import pytest
from conftest import Transformer, long_table, stirred, tiny_model
from pydantic import PositiveInt

import workbench
from workbench import interventions
from workbench.core.calls import Call, with_imports
from workbench.core.errors import MissingPart
from workbench.core.plotting.data import figure_data
from workbench.dashboard.answers import draw
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.page import Drawing
from workbench.dashboard.pages import circuits, every_page, probing
from workbench.interventions.circuits.graph import Graph
from workbench.models.checkpoints import fingerprint, save_model
from workbench.probing.features.recipe import DEFAULT_TASKS
from workbench.reading.files import Upload
from workbench.sweeps.analyses import ANALYSES
from workbench.sweeps.analysis import DATA_FIELDS, Analysis
from workbench.tasks import registry

PACKAGES = {
    "workbench": "workbench",
    "interventions": "workbench.interventions",
    "kernels": "workbench.kernels",
    "probes": "probes",
}
IMPORTS = {
    "import numpy as np",
    "import pandas as pd",
    "import probes",
    "import workbench",
    "from workbench import interventions",
    "from workbench import kernels",
}
UNUSUAL = {
    **{"model": "yours/tiny", "n_tasks": "100", "f1": 2.1, "noise": 0.2, "pooling": "max"},
    **{"kind": "zero", "factor": 2, "move": 0.5, "vary": "frequency", "seed": 3, "level": 0.8},
    **{"file": "sunspots", "realisations": 2, "part": "M0", "size": 1, "folder": "./steps"},
}
"""Settings off their defaults, so that Python which dropped one would give other numbers."""
MODEL_OF_A_CARD = {
    "explore-stream": "yours/tiny-spectral",
    "explore-rows": "yours/tiny-spectral",
    "intervene-forecast": "yours/tiny-spectral",
    "intervene-kernel": "yours/tiny-spectral",
    "intervene-spectrum": "dva",
}
SMALL_ANALYSIS = {
    **{"model": "yours/tiny", "n_context": "32", "n_pairs": "4", "n_tasks": "20"},
    **{"n_features": "6", "k": "2", "steps": "5", "batch_size": "16"},
}
WITHOUT_NUMBERS = {"explore-map", "discover-findings", "discover-preview"}
"""A drawing of the network, and tables of text."""
OF_THE_STREAM = {"stream", "rows", "forecast", "kernel"}
OF_ANY_MODEL = ("explore", "geometry", "probes", "intervene")
TABS = [*OF_ANY_MODEL, "discover", "features", "decode", "circuits", "attention", "sweeps"]
TABS += ["tables", "heads", "layers"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_model(stirred(tiny_model()), folder / "tiny")
    save_model(stirred(tiny_model("spectral")), folder / "tiny-spectral")
    spec = {"models": ["dva@30", "dva@300"], "layers": [0, 1], "n_tasks": 20, "n_context": 12}
    workbench.sweep(spec | {"controls": []}, folder / "steps")
    return folder


@pytest.fixture(scope="module")
def catalogue(folder):
    return Catalogue(folder, folder)


@pytest.fixture(scope="module")
def pages(catalogue):
    return pages_by_name(catalogue)


@pytest.fixture(autouse=True)
def quick_poolings(monkeypatch):
    monkeypatch.setattr(probing, "_POOLINGS", ("mean", "max"))  # attention pooling is trained


def pages_by_name(catalogue):
    return {page.id(): page for page in every_page(catalogue)}


def shown_by(page, view, raw):
    (arguments,) = page.arguments(view, raw)
    return view.run(arguments)


def assert_is_public(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert ast.unparse(node) in IMPORTS
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            if isinstance(node.value, ast.Name) and node.value.id in PACKAGES:
                assert node.attr in import_module(PACKAGES[node.value.id]).__all__


def outputs_of(python):
    """The figures that it shows and the things that it prints."""
    code, outputs = with_imports(python), []
    assert_is_public(code)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(go.Figure, "show", lambda figure: outputs.append(figure))
        exec(code, {"print": lambda *things, sep=None: outputs.extend(things)})
    return outputs


def values_of(trace):
    if trace.type == "heatmap":
        return trace.z
    return trace.x if trace.type == "bar" and trace.orientation == "h" else trace.y


def numbers_in(thing):
    if isinstance(thing, go.Figure):
        arrays = list(map(values_of, thing.data))
        arrays = [pd.to_numeric(np.ravel(array), errors="coerce") for array in arrays]
    else:
        arrays = (
            [thing.select_dtypes("number").astype(float)] if isinstance(thing, pd.DataFrame) else []
        )
    numbers = np.concatenate([[], *(np.asarray(array, float).ravel() for array in arrays)])
    return numbers[np.isfinite(numbers)]


def assert_python_gives_the_card(shown, name):
    outputs, content = outputs_of(shown.python), shown.content
    # Building a figure checks every property of a sketch.
    content = go.Figure(content.sketch) if isinstance(content, Drawing) else content
    if isinstance(content, go.Figure):
        assert any(own.title.text for own in [*content.select_xaxes(), *content.select_yaxes()])
    assert outputs, name
    if name in WITHOUT_NUMBERS:
        return
    given = np.concatenate(list(map(numbers_in, outputs)))
    on_the_card = np.unique(np.concatenate([numbers_in(content), numbers_in(shown.table())]))
    above = np.searchsorted(on_the_card, given).clip(max=len(on_the_card) - 1)
    nearest = np.abs(given - on_the_card[[above, (above - 1).clip(0)]]).min(0)
    assert len(given), name
    assert (nearest <= 1e-4 * np.abs(given) + 1e-5 * np.abs(given).max()).all(), name


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in TABS if name != "features"])
def test_each_cards_python_gives_its_numbers(pages, name):
    page = pages[name]
    for view in page.views:
        card = page.id(view.key)
        raw = UNUSUAL | {"model": MODEL_OF_A_CARD.get(card, "yours/tiny")}
        assert_python_gives_the_card(shown_by(page, view, raw), card)


def test_every_page_is_tested(pages):
    assert set(pages) == {*TABS, "report", *(f"analyses-{name}" for name in ANALYSES)}


@pytest.mark.parametrize("name", ANALYSES)
def test_each_analysis_in_the_table_has_a_card(pages, name):
    page = pages[f"analyses-{name}"]
    assert set(page.controls) == {"model", "compare", *ANALYSES[name].model_fields} - {*DATA_FIELDS}
    is_by_task = name in ("weights", "implied-kernel", "solver")
    raw = SMALL_ANALYSIS | ({"n_tasks": "2", "controls": False} if is_by_task else {})
    assert_python_gives_the_card(shown_by(page, page.views[0], raw), name)


def test_an_analysis_that_joins_the_table_gets_a_page(catalogue, monkeypatch):
    class Lens(Analysis):
        """Each layer's error."""

        title = "Lens"
        n_tasks: PositiveInt = 3
        """How many tasks."""

        def call(self, model):
            return Call(interventions.layer_lens, model, n_tasks=self.n_tasks)

    monkeypatch.setitem(ANALYSES, "lens", Lens)
    page = pages_by_name(catalogue)["analyses-lens"]

    def answer(n_tasks):
        return draw(page, page.views[0], page.settings({"model": "yours/tiny", "n_tasks": n_tasks}))

    assert (page.path, page.views[0].caption) == ("/analyses/lens", "Each layer's error.")
    assert page.controls["n_tasks"].help == "How many tasks."
    assert "layer_lens(model, n_tasks=3)" in answer("")["code"]
    assert "layer_lens(model, n_tasks=2)" in answer("2")["code"]
    assert "n_tasks: Input should be greater than 0" in answer("-1")["message"]


@pytest.mark.parametrize(
    ("card", "raw"),
    [
        ("explore-gp", {"signal": "nile"}),
        ("explore-gp", {"signal": "bandwidth", "index": 57, "edits": "0.1:2_0.5"}),
        ("explore-weights", {"signal": "sunspots", "noise": 0}),
        ("explore-site", {"site": "z", "head": "1", "spacing": "even"}),
        ("explore-site", {"site": "gain", "model": "yours/tiny-spectral"}),
        ("probes-efficiency", {"site": "h+v"}),
        ("probes-layers", {"site": "spectrum", "model": "yours/tiny-spectral"}),
        ("intervene-patching", {"site": "z", "vary": "unrelated", "reverse": True}),
        ("intervene-patching", {"site": "gain", "model": "yours/tiny-spectral"}),
        ("attention-live", {"layer": "4"}),
        ("sweeps-bars", {"folder": "table3", "columns": "source", "only": ["site=h"]}),
    ],
)
def test_python_follows_the_settings_that_change_its_form(pages, card, raw):
    name, key = card.split("-")
    assert_python_gives_the_card(shown_by(pages[name], pages[name].view(key), UNUSUAL | raw), card)


def test_the_patching_card_teaches_patching_map(pages):
    page = pages["intervene"]
    shown = shown_by(page, page.view("patching"), {"model": "yours/tiny", "site": "z"})
    model = page.settings({"model": "yours/tiny"})["model"]
    pairs = interventions.make_pairs(vary="noise", n_pairs=16, n_context=64)
    pd.testing.assert_frame_equal(shown.table(), interventions.patching_map(model, pairs, "z"))
    assert "= interventions.patching_map(" in shown.python


def test_a_users_text_is_never_code(pages, catalogue, tmp_path, monkeypatch):
    file, column, shop = "it's {a}.csv", "y\"); quit() # '", "St 'Ives'"
    t = np.arange(60)
    shops = [
        pd.DataFrame({"t": t, "shop": name, column: np.sin(2 * np.pi * t / period) + t % 2 / 50})
        for name, period in (("Rye", 5), (shop, 8))
    ]
    monkeypatch.chdir(tmp_path)
    pd.concat(shops).to_csv(file, index=False)
    key = catalogue.uploads.keep(Upload(file, Path(file).read_bytes()))
    page, raw = pages["discover"], {"file": key, "y": column, "group": ["shop"], "member": shop}
    shown = shown_by(page, page.view("findings"), raw)
    *sentences, periods = outputs_of(shown.python)
    assert periods["period"][0] == pytest.approx(8, rel=0.01)
    assert sentences == shown.notes[: len(sentences)]


def test_each_card_of_features_serves_a_users_own_autoencoder(folder, tmp_path):
    tasks = DEFAULT_TASKS.replace(n_tasks=16, n_context=12, n_query=6)
    sizes = {"n_features": 6, "k": 2, "steps": 30, "batch_size": 32}
    workbench.train_autoencoder(folder / "tiny", tasks=tasks, out=tmp_path / "own", **sizes)
    page = pages_by_name(Catalogue(tmp_path))["features"]
    for view in page.views:
        shown = shown_by(page, view, {"autoencoder": "yours/own", "factor": 2, "task": 2})
        assert repr(str(tmp_path / "own")) in shown.python
        assert_python_gives_the_card(shown, view.key)


@pytest.mark.parametrize("path", sorted(circuits.SHIPPED_CIRCUITS.iterdir()), ids=lambda p: p.stem)
def test_a_shipped_circuit_is_of_its_models_graph_and_opens_with_no_search(
    pages, path, forward_passes
):
    name, vary, metric = path.stem.rsplit("-", 2)
    stored, model = interventions.load_circuit(path), workbench.load(name)
    assert (stored.model_hash, stored.vary, stored.metric) == (fingerprint(model), vary, metric)
    page = pages["circuits"]
    each = [{"model": name, "vary": vary, "size": size} for size in (-1, 0, 1)]
    counts = [len(figure_data(shown_by(page, page.view("graph"), raw).content)) for raw in each]
    assert counts == [1, stored.size, stored.n_edges]
    assert set(forward_passes) <= {1, 2}  # only the trials of which controls can work
    assert set(stored.ranking) == set(Graph(model).edges)


def lacking_views(catalogue, model, is_python_run):
    """Every other view of the model is drawn."""
    lacking, raw = set(), {"model": model, "n_tasks": "100", "spacing": "even"}
    for name, page in pages_by_name(catalogue).items():
        for view in (own for own in page.views if name in OF_ANY_MODEL and "model" in own.needs):
            if view.key in ("pooling", "reading") and not is_python_run:
                continue  # slow, and they read only H and V
            assert page.settings(raw).value("model") == model
            try:
                shown = shown_by(page, view, raw)
            except MissingPart:
                lacking.add(view.key)
                continue
            assert len(shown.table()) > 1
            if is_python_run:
                assert_python_gives_the_card(shown, page.id(view.key))
    return lacking


@pytest.mark.parametrize("rule", ["vanilla", "relevance", "spectral"])
def test_every_view_of_a_model_serves_the_other_rules(tmp_path, rule):
    save_model(tiny_model(rule), tmp_path / rule)
    lacking = lacking_views(Catalogue(tmp_path), f"yours/{rule}", is_python_run=False)
    assert lacking == {"spectrum"} | (set() if rule == "spectral" else OF_THE_STREAM)


LACKING = {
    "mine": {"spectrum"},
    "bare": {"map", "attention", "similarity", "layers", "steered", "spectrum"}
    | {"patching", "ablation", "responses", "lens"},
    "chronos": {"sites", "attention", "steered", "spectrum", "ablation", "responses"},
    "tabpfn": {"spectrum"},
}


@pytest.mark.parametrize("name", peers.slow_if_adapted(LACKING))
def test_a_foreign_model_draws_each_view_or_says_what_it_lacks(name, tmp_path):
    if name in peers.FAMILIES:
        model = peers.write(name, tmp_path)
        catalogue = Catalogue(Path(model))
    else:
        parts = (
            {"head": lambda net, h: net.read(h)} if name == "mine" else {"sites": {"h": "blocks.1"}}
        )
        workbench.register_model(model := name, lambda: workbench.attach(Transformer(), **parts))
        catalogue = Catalogue()
    assert lacking_views(catalogue, model, name == "chronos") == LACKING[name] | OF_THE_STREAM


@pytest.mark.parametrize("name", ["geometry", "probes", "features"])
def test_a_page_takes_a_served_file_and_its_python_reads_the_same_one(folder, name, monkeypatch):
    monkeypatch.chdir(folder)
    long_table(48).to_csv("long.csv", index=False)
    tasks = workbench.TaskSet(prior="frequency", n_tasks=8, n_context=16, n_query=4)
    workbench.train_autoencoder(folder / "tiny", tasks=tasks, out="sae", n_features=8, k=2, steps=5)
    page = pages_by_name(Catalogue(folder, data=[Path("long.csv")]))[name]
    raw = {"model": "yours/tiny", "autoencoder": "yours/sae", "index": 3, "target": "kind"}
    raw["source" if name == "features" else "task"] = "yours/long.csv"
    for view in page.views:
        shown = shown_by(page, view, raw)
        assert_python_gives_the_card(shown, view.key)
        assert "from_series('long.csv'" in "".join(shown.python.split()) or view.key == "phase"


def test_two_uploads_of_one_name_stay_apart_and_a_point_opens_in_explore(catalogue, pages):
    page, explore = pages["geometry"], pages["explore"]
    for level in (0, 100):
        table = long_table(6).assign(value=lambda own, level=level: own["value"] ** 2 + level)
        key = catalogue.uploads.keep(Upload("mine.csv", table.to_csv(index=False).encode()))
        settings, own = page.settings({"task": key, "index": 2}), table.query("id == 's2'")["value"]
        assert shown_by(page, page.view("signal"), settings).table()[
            "value"
        ].tolist() == pytest.approx(own)
    link = dict(parse_qsl(page.view("signal").link.address(settings).removeprefix("/?")))
    assert [y for _, y in explore.settings(link)["points"]] == pytest.approx(own.tolist())
    with pytest.raises(workbench.InputError, match="not here"):
        shown_by(page, page.view("signal"), {"task": "/etc/hostname"})


def test_a_plugins_prior_is_offered(catalogue, monkeypatch):
    def prior(rng, x):
        slope = rng.normal()
        return workbench.Signal({"slope": slope}, lambda at: np.sin(5 * slope * at))

    monkeypatch.setitem(registry._PRIORS, "tilted", prior)
    page = pages_by_name(catalogue)["probes"]
    shown = shown_by(page, page.view("scatter"), {"model": "yours/tiny", "task": "tilted"})
    assert set(shown.table()["target"]) == {"slope"}
