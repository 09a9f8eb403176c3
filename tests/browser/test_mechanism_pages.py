"""The Features and Circuits pages, driven through a real task."""

import re

import pandas as pd
from playwright.sync_api import expect

from browser.driving import (
    card,
    choose,
    click_on,
    download,
    is_in_state,
    note,
    plotted,
    press,
    show,
    values,
    visit,
)
from workbench import interventions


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
    expect(note(tab, "circuits-graph")).to_contain_text(repr(found))
    names = plotted(tab, "circuits-graph", "graph.data.map((trace) => trace.name)")
    traces = tab.locator("#circuits-graph-view-graph0 .scatterlayer .trace")
    click_on(tab, traces.nth(names.index("MLP")).locator(".point").last)
    expect(show(tab, "circuits-carried")).to_contain_text(re.compile(r"Giving M\d the base"))

    show(tab, "circuits-graph")
    press(tab, "Size (−1 fewest, 0 as found, 1 all)", "Home")
    expect(note(tab, "circuits-graph")).to_contain_text(repr(found.at(found.sizes[0])))
    assert n_edges() == found.sizes[0] < found.size

    choose(tab, "circuits-model", "yours/2")  # searched for there and then
    expect(tab).not_to_have_url(re.compile("part=M"))
    is_in_state(tab, "circuits-graph", "ready")
    expect(card(tab, "circuits-graph")).not_to_contain_text(f"of {found.n_edges:,} edges")


def test_an_analysis_of_the_table_is_found_from_its_tab_and_follows_its_settings(tab):
    visit(tab, "/sweeps")
    tab.get_by_role("link", name="Analyses").click()
    tab.get_by_role("link", name="Attribution patching").click()
    choose(tab, "analyses-attribution-model", "yours/2")
    tab.get_by_label("n_pairs").fill("4")
    tab.get_by_label("n_pairs").press("Enter")
    expect(tab).to_have_url(re.compile(r"/analyses/attribution\?model=yours%2F2&n_pairs=4$"))
    expect(tab.locator("#analyses-attribution-result-view-code")).to_contain_text("n_pairs=4")
    is_in_state(tab, "analyses-attribution-result", "ready")
    table = pd.read_csv(download(tab, "analyses-attribution-result-view-csv"))
    assert table[["layer", "head"]].to_numpy().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
