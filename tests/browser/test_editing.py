"""Clicking points into and out of a signal, and steering one."""

import re
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from browser.driving import click_on, hover_over, note, plotted, press, show, values, visit

SMALL = "/?model=yours/tiny&n_context=12&spacing=even"


def points_of(tab):
    return tab.locator("#explore-pfn-view-graph0 .scatterlayer .point")


def test_clicks_add_and_remove_the_very_point_and_undo_takes_back_one(tab):
    visit(tab, SMALL + "&edits=1.3:-1_1.3:1")
    points = points_of(tab)
    expect(points).to_have_count(14)
    heights = values(tab, "explore-pfn", 3, "y").tolist()
    click_on(tab, points.nth(heights.index(1)))
    expect(points).to_have_count(13)
    show(tab, "explore-pfn")
    assert values(tab, "explore-pfn", 3, "y")[-1] == -1

    tab.mouse.dblclick(*hover_over(tab, tab.locator("#explore-pfn-view-graph0 .nsewdrag")))
    click_on(tab, points.nth(3))  # clicks are taken in order, so the double one has had its turn
    expect(tab).to_have_url(re.compile("_-0.45"))
    assert parse_qs(urlsplit(tab.url).query)["edits"][0].count("_") == 3
    expect(points).to_have_count(12)

    tab.get_by_role("button", name="Undo the last click").click()
    expect(points).to_have_count(13)
    press(tab, "Points", "ArrowRight")
    expect(tab).to_have_url(re.compile("n_context=13.*edits=1.3"))
    expect(points).to_have_count(14)
    press(tab, "Random draw", "ArrowRight")
    expect(tab).to_have_url(re.compile("index=1(?!.*edits)"))
    expect(points).to_have_count(13)


def test_the_sixty_first_click_counts(tab):
    visit(tab, SMALL + "&edits=" + "_".join(f"{i / 100 - 1}:1" for i in range(60)))
    click_on(tab, tab.locator("#explore-pfn-view-graph0 .nsewdrag"))
    expect(points_of(tab)).to_have_count(12 + 61)


def test_steering_is_described_truly_at_the_sliders_ends(tab):
    visit(tab, "/intervene?model=dva&steer=-4&site=h&controls=false")
    expect(tab.locator(".notices")).to_contain_text("cannot be “-4” here, so it is “-1.5”")
    expect(show(tab, "intervene-steered")).to_contain_text("edited, it is flat")
    press(tab, "Signal's frequency (Hz)", "End")
    expect(tab.get_by_role("slider", name="Steer by (Hz)")).to_have_attribute("aria-valuemin", "-4")
    press(tab, "Steer by (Hz)", "End")
    expect(note(tab, "intervene-steered")).to_contain_text("The probe has seen only 0.5 to 5 Hz")
    expect(tab.locator("#intervene-steered-view-code")).to_contain_text("by=4.0")
    show(tab, "intervene-spectrum")
    peak = float(re.search(r"→ ([\d.]+) Hz", note(tab, "intervene-spectrum").inner_text())[1])
    assert 6 < peak < plotted(tab, "intervene-spectrum", "graph.layout.xaxis.range[1]")
