"""The Features, Heads, Layers, Circuits and Report pages, driven through a real task."""

import re
from html import escape

import pandas as pd
import pytest
from playwright.sync_api import expect

from browser.driving import (
    card,
    choose,
    click_on,
    download,
    go_to,
    is_in_state,
    note,
    plotted,
    press,
    show,
    values,
    visit,
)
from workbench import interventions
from workbench.core.errors import MissingPart
from workbench.sweeps import inspection
from workbench.sweeps.analyses import ANALYSES


def marks(tab, name, trace):
    names = plotted(tab, name, "graph.data.map((trace) => trace.name)")
    traces = tab.locator(f"#{name}-view-graph0 .scatterlayer .trace")
    return traces.nth(names.index(trace)).locator(".point")


def width_of_the_cards(tab):
    return tab.locator("main").bounding_box()["width"]


def test_features(tab):
    visit(tab, "/features")
    expect(note(tab, "features-map")).to_contain_text("is the noise")
    expect(note(tab, "features-steering")).to_contain_text(
        re.compile(r"times 0, .*band is 1\.[1-9]")
    )
    press(tab, "Factor (0 ablates, 2 boosts)", "End")
    expect(note(tab, "features-steering")).to_contain_text(re.compile(r"times 4, .*band is 0\."))

    names = plotted(tab, "features-map", "graph.data.map((trace) => trace.name)")
    power = tab.locator("#features-map-view-graph0 .scatterlayer .trace").nth(names.index("power"))
    highest = values(tab, "features-map", names.index("power"), "y").argmax()
    click_on(tab, power.locator(".point").nth(int(highest)))
    expect(note(tab, "features-map")).to_contain_text("is the true share of the variance")
    expect(tab).to_have_url(re.compile(r"feature=\d+"))
    show(tab, "features-tuning")
    assert pd.read_csv(download(tab, "features-tuning-view-csv"))["quantity"][0] == "power"
    second = show(tab, "features-examples").locator(".subplot.x2y2 .point")
    click_on(tab, second.nth(30))
    expect(tab).to_have_url(re.compile("task=2"))

    choose(tab, "features-autoencoder", "dva")
    expect(show(tab, "features-fidelity")).to_contain_text("blocks.4.hook_h of dva")
    expect(tab).not_to_have_url(re.compile(r"feature=\d"))


def test_circuits(tab):
    def n_edges():
        return len(pd.read_csv(download(tab, "circuits-graph-view-csv")))

    visit(tab, "/circuits?model=dva&vary=noise")
    found = interventions.load_circuit(download(tab, "circuits-graph-view-json"))
    assert (n_edges(), found.metric) == (found.size, "log_std")
    assert 12 <= found.size <= 24
    assert card(tab, "circuits-graph").bounding_box()["width"] > 0.9 * width_of_the_cards(tab)
    expect(note(tab, "circuits-graph")).to_contain_text(repr(found))
    click_on(tab, marks(tab, "circuits-graph", "MLP").last)
    expect(show(tab, "circuits-carried")).to_contain_text(re.compile(r"Giving M\d the base"))

    show(tab, "circuits-graph")
    press(tab, "Size of the circuit", "Home")
    expect(note(tab, "circuits-graph")).to_contain_text(repr(found.at(found.sizes[0])))
    assert n_edges() == found.sizes[0] < found.size

    choose(tab, "circuits-model", "yours/2")  # searched for there and then
    expect(tab).not_to_have_url(re.compile("part=M"))
    is_in_state(tab, "circuits-graph", "ready")
    expect(card(tab, "circuits-graph")).not_to_contain_text(f"of {found.n_edges:,} edges")


@pytest.mark.slow
def test_a_foreign_graphs_inner_nodes_and_edges_can_be_clicked(tab):
    visit(tab, "/circuits?model=forecaster&metric=nll")
    expect(tab.locator(".notices")).to_contain_text("Output to explain cannot be")
    edges = pd.read_csv(download(tab, "circuits-graph-view-csv"))
    inner = edges[edges["source"].str.fullmatch(r"L\dH\d")].iloc[0]
    click_on(tab, marks(tab, "circuits-graph", "edges").nth(int(inner.name)))
    expect(show(tab, "circuits-carried")).to_contain_text(f"Giving {inner.source}>{inner.target} ")
    show(tab, "circuits-graph")
    click_on(tab, marks(tab, "circuits-graph", "head").first)
    expect(show(tab, "circuits-carried")).to_contain_text(re.compile(r"Giving L\dH\d the base"))


def click_on_a_head(tab, layer, head, n_layers):
    """In the map's first panel, of a model with two heads in each layer."""
    show(tab, "heads-map")
    box = tab.locator("#heads-map-view-graph0 .hm image").first.bounding_box()
    x, y = (head + 0.5) / 2, 1 - (layer + 0.5) / n_layers
    tab.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=2)
    tab.wait_for_timeout(400)
    tab.mouse.down()
    tab.mouse.up()
    expect(tab).to_have_url(re.compile(f"head=L{layer}H{head}"))


@pytest.mark.parametrize(
    ("model", "n_layers"), [("yours/2", 2), pytest.param("forecaster", 4, marks=pytest.mark.slow)]
)
def test_heads_are_clicked_and_switched_off(tab, model, n_layers):
    def prediction():
        show(tab, "heads-prediction")
        table = pd.read_csv(download(tab, "heads-prediction-view-csv"))
        return table.query("series == 'intact'").y, table.query("series == 'ablated'").y

    visit(tab, f"/heads?model={model}&n_tasks=8")
    click_on_a_head(tab, n_layers - 1, 0, n_layers)
    first = f"L{n_layers - 1}H0"
    expect(show(tab, "heads-attention")).to_contain_text(f"{first} gives")
    intact, without_one = prediction()

    tab.get_by_role("button", name="Keep this head off").click()
    expect(tab).to_have_url(re.compile(f"off={first}"))
    click_on_a_head(tab, 0, 1, n_layers)
    expect(show(tab, "heads-prediction")).to_contain_text(f"Without {first}, L0H1, the")
    same, without_two = prediction()
    assert same.tolist() == intact.tolist() != without_one.tolist() != without_two.tolist()
    expect(show(tab, "heads-loss")).to_contain_text(f"Removing {first}, L0H1 ")
    expect(show(tab, "heads-knockout")).to_contain_text("Blocking attention")
    expect(show(tab, "heads-pruning")).to_contain_text("Removing")

    show(tab, "heads-attention")
    click_on(tab, marks(tab, "heads-attention", "held out").last)
    expect(tab).to_have_url(re.compile(r"query=\d"))
    tab.get_by_role("button", name="Switch those on again").click()
    expect(show(tab, "heads-prediction")).to_contain_text("Without L0H1, the")


def test_layers_sets_a_forecaster_beside_another_model_on_the_same_tasks(tab):
    visit(tab, "/layers?model=yours/2&n_tasks=8")
    choose(tab, "layers-compare", "forecaster")
    expect(tab.locator(".notices")).to_contain_text("so it is “Seasons, to forecast”")
    choose(tab, "layers-prior", "Repeated motifs, to forecast")
    expect(tab).to_have_url(re.compile("prior=motifs"))
    for key in ("lens", "swap", "rules", "tones", "skip"):
        expect(show(tab, f"layers-{key}").locator(".js-plotly-plot:visible")).to_have_count(2)
    table = pd.read_csv(download(tab, "layers-skip-view-csv")).query("source == 'model'")
    assert table.groupby("model").size().to_dict() == {"yours/2": 2, "forecaster": 4}
    expect(note(tab, "layers-skip", 1)).to_contain_text("Skipping")


def test_a_report_shows_its_progress_and_its_sections_and_is_saved(tab, hold, monkeypatch):
    def refuse(model, tasks):
        raise MissingPart("Too slow for a test.")

    for name in ANALYSES.keys() - {"rules", "tones"}:
        monkeypatch.setattr(ANALYSES[name], "check_inspected", refuse)
    hold(inspection._Subject, "run")
    go_to(tab, "/report?model=yours/tiny&compare=forecaster")
    expect(tab.locator("#report-findings-view-doing")).to_contain_text("Beside simple rules")
    hold.release.set()
    is_in_state(tab, "report-findings", "ready")
    findings = pd.read_csv(download(tab, "report-findings-view-csv"))
    page = download(tab, "report-findings-view-html").read_text("utf-8")
    assert findings["model"].nunique() == 2
    assert all(escape(finding) in page for finding in findings["finding"])
    show(tab, "report-rules")
    for slot, finding in enumerate(findings["finding"][:2]):
        expect(note(tab, "report-rules", slot)).to_contain_text(finding)
    assert findings["finding"][0] != findings["finding"][1]
    expect(show(tab, "report-tones")).to_contain_text("It is for forecasters.")
    expect(card(tab, "report-findings")).to_contain_text("Circuit, of forecaster. Too slow")


@pytest.mark.parametrize("width", [1161, 800, 360])
def test_every_tab_is_in_view_within_the_header_and_under_its_group(tab, width):
    tab.set_viewport_size({"width": width, "height": 620})
    go_to(tab, "/analyses")
    group = tab.locator(".group", has_text="What it uses")
    expect(group.get_by_role("link")).to_have_text(["Intervene", "Heads", "Layers", "Circuits"])
    header = tab.locator("header").bounding_box()
    for link in tab.locator("nav a").all():
        expect(link).to_be_in_viewport(ratio=1)
        box = link.bounding_box()
        assert box["y"] + box["height"] <= header["y"] + header["height"] < 200


def test_an_analysis_of_the_table_is_found_from_its_tab_and_follows_its_settings(tab):
    visit(tab, "/sweeps")
    tab.get_by_role("link", name="Analyses").click()
    tab.get_by_role("link", name="Attribution patching").click()
    choose(tab, "analyses-attribution-model", "yours/2")
    tab.get_by_label("Number of pairs").fill("4")
    tab.get_by_label("Number of pairs").press("Enter")
    expect(tab).to_have_url(re.compile(r"/analyses/attribution\?model=yours%2F2&n_pairs=4$"))
    expect(tab.locator("#analyses-attribution-result-view-code")).to_contain_text("n_pairs=4")
    is_in_state(tab, "analyses-attribution-result", "ready")
    table = pd.read_csv(download(tab, "analyses-attribution-result-view-csv"))
    assert table[["layer", "head"]].to_numpy().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
