"""What the cards of Circuits, Heads and Report hold, without a browser."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import pytest
from conftest import Transformer, long_table, stirred, tiny_model
from test_dashboard_python import numbers_in, outputs_of, pages_by_name, shown_by

import workbench
from workbench.core.errors import MissingPart
from workbench.core.plotting.data import figure_data
from workbench.dashboard.catalogue import Catalogue
from workbench.interventions.circuits.names import Edge
from workbench.interventions.circuits.plots import graph_figure
from workbench.models.checkpoints import save_model


@pytest.fixture(scope="module")
def pages():
    return pages_by_name(Catalogue())


def places_in(figure):
    """Of each node and edge that can be clicked."""
    marks = [trace for trace in figure.data if trace.customdata is not None]
    return {
        name: (x, y)
        for own in marks
        for (name,), x, y in zip(own.customdata, own.x, own.y, strict=True)
    }


def test_at_each_size_the_ring_is_on_the_strongest_edge_of_the_circuit(pages):
    page, sizes = pages["circuits"], []
    for size in (-1, -0.9, -0.7, -0.5, -0.2, 0, 1):
        shown = shown_by(page, page.view("graph"), {"size": size})
        table, ring = shown.table(), shown.content.data[-1]
        strongest = Edge(*table.loc[table["effect"].abs().idxmax()][:3])
        assert places_in(shown.content)[strongest.name] == (ring.x[0], ring.y[0])
        sizes.append(len(table))
    assert sizes == sorted(sizes)
    assert 12 <= len(shown_by(page, page.view("graph"), {}).table()) <= 24


def test_a_part_that_shrinking_cut_gives_way_to_one_that_is_left(pages):
    page, raw = pages["circuits"], {"model": "dva", "vary": "noise", "size": -1, "part": "M1"}
    (only,) = shown_by(page, page.view("graph"), raw).table().to_numpy()
    shown = shown_by(page, page.view("carried"), raw)
    assert shown.content.layout.meta.startswith(f"Giving {Edge(*only[:3]).name} ")
    assert "This circuit does not hold “M1”." in shown.notes


@pytest.mark.parametrize("owner", ["A", "L"])
def test_inner_heads_stand_apart_in_a_column_below_their_mlp(owner):
    inner = [Edge(f"L{at}H{head}", f"{owner}{at}") for at in range(2) for head in range(4)]
    last = Edge("M1", "L1" if owner == "L" else "output")
    edges = [*inner, Edge("input", f"{owner}0"), Edge(f"{owner}0", f"{owner}1"), last]
    edges += [Edge("A0", "M1"), Edge("M0", "A1")] if owner == "A" else []  # which cross
    table = pd.DataFrame(edges).assign(effect=1.0, is_exact=True)
    places = places_in(graph_figure(table, edges, [], None, ""))
    assert places["L1H0"][1] < places[f"{owner}1"][1] < places["L1H3"][1] < places["M1"][1]
    assert min(np.hypot(*np.subtract(a, b)) for a, b in combinations(places.values(), 2)) > 0.1


def test_circuits_offers_no_metric_that_the_model_cannot_give():
    def mean_alone(network, *task):
        return network(*task).mean

    workbench.register_model("mean-alone", lambda: workbench.attach(Transformer(), call=mean_alone))
    page = pages_by_name(Catalogue())["circuits"]
    settings = page.settings({"model": "mean-alone", "vary": "noise"})
    offered = page.controls["metric"].props(settings)["data"]
    labels = [own["label"] for own in offered if not own["disabled"]]
    assert labels == ["Default: Predicted mean", "Predicted mean"]


def test_two_models_get_the_same_tasks(pages):
    page = pages["layers"]
    for other in ("dva", "dva-series", "dva-table"):
        first, second = page.arguments(page.view("skip"), {"compare": other})
        assert first["trial"].tasks == second["trial"].tasks


@pytest.mark.slow
def test_a_classifier_has_heads_and_layers_but_no_tones_and_no_curves(tmp_path):
    model = peers.write("tabicl", tmp_path, n_classes=3)
    pages, raw = pages_by_name(Catalogue(Path(model))), {"model": model, "n_tasks": "8"}
    for name, key in (("heads", "attention"), ("heads", "prediction"), ("layers", "skip")):
        assert pages[name].settings(raw | {"prior": "motifs"})["prior"] == "usual"
        shown = shown_by(pages[name], pages[name].view(key), raw)
        assert key == "attention" or "log loss" in shown.content.layout.meta
    with pytest.raises(MissingPart, match="no forecast"):
        shown_by(pages["layers"], pages["layers"].view("tones"), raw)
    assert pages["circuits"].settings(raw)["model"] == "dva-spectral"


@pytest.mark.slow
def test_a_report_on_a_served_file_has_a_card_and_python_for_each_section(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(stirred(tiny_model()), tmp_path / "tiny")
    long_table(48).to_csv("long.csv", index=False)
    page = pages_by_name(Catalogue(tmp_path, data=[tmp_path / "long.csv"]))["report"]
    raw = {"model": "yours/tiny", "source": "yours/long.csv"}
    findings, *sections = page.views
    summary = shown_by(page, findings, raw)
    said = summary.table().set_index("analysis")["finding"].to_dict()
    for view in sections:
        if view.title not in said:
            with pytest.raises(MissingPart) as refusal:
                shown_by(page, view, raw)
            assert f"Left out: {view.title}. {refusal.value}" in summary.notes
            continue
        shown = shown_by(page, view, raw)
        assert shown.notes[0] == said.pop(view.title)
        (figure,) = outputs_of(shown.python)
        assert numbers_in(figure_data(figure)) == pytest.approx(numbers_in(shown.table()), abs=1e-4)
    assert not said
