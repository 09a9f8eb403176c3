"""The Circuits page's views, and the circuits that are shipped for it."""

import plotly.graph_objects as go
import pytest
from conftest import stirred, tiny_model

import workbench
from workbench import interventions
from workbench.core.plotting.data import figure_data
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.pages import circuits
from workbench.dashboard.views import circuits as views
from workbench.interventions.circuits.graph import Graph
from workbench.models.checkpoints import fingerprint, save_model


@pytest.mark.parametrize("path", sorted(views.SHIPPED_CIRCUITS.iterdir()), ids=lambda p: p.stem)
def test_a_shipped_circuit_is_of_its_models_graph_and_opens_with_no_search(path, forward_passes):
    name, vary, metric = path.stem.rsplit("-", 2)
    stored, model = interventions.load_circuit(path), workbench.load(name)
    assert (stored.model_hash, stored.vary, stored.metric) == (fingerprint(model), vary, metric)
    counts = [len(figure_data(views.graph(name, vary, None, size, None))) for size in (-1, 0, 1)]
    assert counts == [1, stored.size, stored.n_edges]
    assert not forward_passes
    assert set(stored.ranking) == set(Graph(model).edges)


def test_each_view_runs_as_its_code_on_a_users_model(tmp_path, monkeypatch):
    save_model(stirred(tiny_model(n_layers=1)), tmp_path / "own")
    page = circuits.page(Catalogue(tmp_path))
    monkeypatch.setattr(go.Figure, "show", lambda figure: None)
    for view in page.views:
        scope = {}
        exec(view.code(page.calls(view, {"model": "yours/own", "part": "M0", "size": 1})), scope)
        assert len(figure_data(scope["view"]))
        go.Figure(scope["view"].to_dict())  # raises on any property that Plotly does not know
    assert "M0" in scope["view"].layout.meta
