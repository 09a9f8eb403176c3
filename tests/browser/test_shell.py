"""What every page does when the network, the server or the screen is not as hoped."""

import re

import pandas as pd
import pytest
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
    settle,
    show,
    visit,
)
from workbench.core.errors import InputError, Setting
from workbench.dashboard import answers
from workbench.dashboard.pages import probing

pytestmark = pytest.mark.slow

PRESSING_RETRY_ASKS_AT_ONCE = """async () => {
    const send = window.fetch;
    let nAsked = 0;
    for (let tries = 0; tries < 100 && !nAsked; tries++) {
        await new Promise((done) => setTimeout(done, 100));
        window.fetch = (...request) => (nAsked++, send(...request));
        document.getElementById("explore-pfn-view-retry").click();
        window.fetch = send;
    }
    return nAsked > 0;
}"""
MARKS = """[...graph.querySelectorAll(".hm image, .js-line, .scatterlayer .point")].map(
    (mark) => ["href", "xlink:href", "d", "transform"].map((name) => mark.getAttribute(name)))"""
TINY_PROBES = "/probes?model=yours/tiny&task=frequency&n_tasks=100"


def is_dimmed_and_cannot_be_saved(tab, name):
    expect(card(tab, name).locator(".slots")).to_have_css("opacity", "0.3")
    for kind in ("svg", "png", "csv"):
        expect(tab.locator(f"#{name}-view-{kind}")).to_be_disabled()


def test_a_result_that_cannot_be_renewed_says_so_until_it_is(tab, site, monkeypatch):
    visit(tab, "/?model=yours/tiny")
    code = tab.locator("#explore-pfn-view-code")
    tab.context.set_offline(True)
    press(tab, "Frequency 1 (Hz)", "End")
    expect(card(tab, "explore-pfn")).to_contain_text(
        "cannot be reached. What is shown is from earl"
    )
    is_dimmed_and_cannot_be_saved(tab, "explore-pfn")
    tab.context.set_offline(False)
    expect(code).to_contain_text("[5.0, 3.1, 4.4]")
    expect(card(tab, "explore-pfn").locator(".slots")).to_have_css("opacity", "1")

    def stopped(environ, start_response):
        start_response("502 Bad Gateway", [("Content-Type", "text/html")])
        return [b"<h1>Bad Gateway</h1>"]

    with monkeypatch.context() as patch:
        patch.setattr(site.app.server, "wsgi_app", stopped)
        press(tab, "Frequency 1 (Hz)", "Home")
        is_in_state(tab, "explore-pfn", "offline")
        is_dimmed_and_cannot_be_saved(tab, "explore-pfn")
        assert tab.evaluate(PRESSING_RETRY_ASKS_AT_ONCE)
    is_in_state(tab, "explore-pfn", "ready")
    expect(code).to_contain_text("[0.5, 3.1, 4.4]")


def test_slow_work_survives_a_reload_and_a_cancelled_view_cannot_be_saved(tab, hold):
    visit(tab, TINY_PROBES)
    hold(probing, "result_of")
    choose(tab, "probes-pooling", "max")
    expect(tab.locator("#probes-scatter-view-doing")).to_have_text("held up…")
    is_dimmed_and_cannot_be_saved(tab, "probes-scatter")
    expect(tab).to_have_url(re.compile("pooling=max"))
    tab.reload()
    expect(tab.locator("#probes-scatter-view-doing")).to_have_text("held up…")
    tab.locator("#probes-scatter-view-cancel").click()
    for key in ("scatter", "layers"):  # they wait for the same tasks
        expect(card(tab, f"probes-{key}")).to_contain_text("Cancelled.")
    is_dimmed_and_cannot_be_saved(tab, "probes-scatter")
    hold.release.set()
    tab.locator("#probes-scatter-view-retry").click()
    expect(note(tab, "probes-scatter")).to_contain_text("R²")
    expect(tab.locator("#probes-scatter-view-png")).to_be_enabled()


def test_an_answer_already_on_its_way_does_not_undo_a_cancel(tab, hold, monkeypatch):
    def asks_after_the_scatter(request):
        return request.url.endswith("/update") and "scatter" in request.post_data_json["views"]

    visit(tab, TINY_PROBES)
    hold(probing, "result_of")
    choose(tab, "probes-pooling", "mean+std")  # the last test's result is still on the server
    expect(tab.locator("#probes-scatter-view-doing")).to_have_text("held up…")
    tab.route("**/update", lambda route: None)  # unanswered, so each request waits
    tab.wait_for_event("request", asks_after_the_scatter)
    tab.locator("#probes-scatter-view-cancel").click()
    is_in_state(tab, "probes-scatter", "cancelled")

    monkeypatch.setattr(answers, "_PATIENCE_SECONDS", 60)
    hold.release.set()
    with tab.expect_response(lambda response: asks_after_the_scatter(response.request)) as late:
        tab.unroute("**/update")  # which lets the waiting requests go
    assert late.value.json()["views"]["scatter"]["state"] == "ready"
    tab.wait_for_timeout(300)
    assert "Cancelled." in card(tab, "probes-scatter").inner_text()
    tab.locator("#probes-scatter-view-retry").click()
    is_in_state(tab, "probes-scatter", "ready")


def test_a_click_on_a_figure_that_is_being_redrawn_is_refused(tab):
    visit(tab, "/?model=yours/tiny&n_context=12&spacing=even")
    points = card(tab, "explore-pfn").locator(".scatterlayer .point")
    for step, waiting in enumerate(("**/click", "**/update")):
        tab.route(waiting, lambda route: None)  # unanswered, so each request waits
        with tab.expect_request(waiting):
            click_on(tab, points.nth(5))
        click_on(tab, points.nth(5))
        expect(tab.locator(".notices")).to_contain_text("That click was not used")
        tab.unroute(waiting)
        expect(points).to_have_count(11 - step)
        settle(tab)


def test_a_tab_that_cannot_be_fetched_hides_the_old_page_and_opens_later(tab, site):
    visit(tab, "/?model=yours/tiny")
    tab.context.set_offline(True)
    tab.get_by_role("link", name="Analyses").click()
    expect(tab.locator(".lost")).to_contain_text("cannot be reached")
    expect(card(tab, "explore-pfn")).to_be_hidden()
    tab.context.set_offline(False)
    expect(tab.locator(".index")).to_be_visible()
    # Dash logs the request that it lost. Any other fault still fails the test.
    site.faults[:] = [fault for fault in site.faults if "server did not respond" not in fault]


def test_a_figure_whose_traces_alone_were_redrawn_is_that_of_a_fresh_page(tab):
    visit(tab, "/?model=yours/tiny")
    before = plotted(tab, "explore-pfn", MARKS)
    press(tab, "Phase 1 (radians)", "ArrowRight")
    expect(tab).to_have_url(re.compile("phase=0.1"))
    settle(tab)
    moved = plotted(tab, "explore-pfn", MARKS)
    visit(tab, tab.url)
    assert before != moved == plotted(tab, "explore-pfn", MARKS)


def test_a_slow_network_loses_no_answer(tab):
    visit(tab, "/discover?file=nile")
    network = tab.context.new_cdp_session(tab)
    speeds = {"downloadThroughput": -1, "uploadThroughput": -1}
    network.send("Network.enable")
    network.send("Network.emulateNetworkConditions", {"offline": False, "latency": 800, **speeds})
    tab.get_by_label("Model log y").check()
    expect(tab.locator("#discover-findings-view-code")).to_contain_text("log=True")
    is_in_state(tab, "discover-findings", "ready")
    network.send("Network.emulateNetworkConditions", {"offline": False, "latency": 0, **speeds})
    network.detach()


def test_no_control_is_silently_ignored(tab):
    visit(tab, "/?model=nonesuch&layer=9&signal=nile&f1=99&colour=red")
    notices = tab.locator(".notices")
    expect(notices).to_contain_text("Model cannot be “nonesuch” here, so it is “dva-spectral”")
    expect(notices).to_contain_text("Layer cannot be “9” here, so it is “7”")
    expect(notices).to_contain_text("cannot be “99” here, so it is “5.0”")
    expect(notices).to_contain_text("no control “colour”")
    expect(tab.locator("#explore-f1-box")).to_have_attribute("data-reason", re.compile("Sinusoids"))
    expect(tab.locator("#explore-f1-box [data-disabled]").first).to_be_attached()
    choose(tab, "explore-model", "dva")
    expect(notices).to_have_text("Layer cannot be “7” here, so it is “5”.")
    expect(tab.locator("#explore-layer")).to_have_value("5")
    expect(show(tab, "explore-sites")).to_contain_text("V (encoder)")

    tab.get_by_role("link", name="Decode").click()
    choose(tab, "decode-decoder", "filterbank-paper-single")
    expect(tab.get_by_label("Refine on the likelihood")).to_be_disabled()


def test_compared_maps_have_names_and_one_scale_and_rounding_has_no_colour(tab):
    visit(tab, "/intervene?model=yours/tiny&compare=yours/2&site=k&controls=false")
    patching = show(tab, "intervene-patching")
    expect(patching.locator("h3")).to_have_text(["yours/tiny", "yours/2"])
    expect(note(tab, "intervene-patching")).to_contain_text(
        "rounding error. This site depends on x"
    )
    assert plotted(tab, "intervene-patching", "graph.data[0].zmax") >= 0.1
    choose(tab, "intervene-site", "V")
    expect(note(tab, "intervene-patching")).to_contain_text(
        re.compile("The largest.*“V” is patched in each layer")
    )
    first, second = (plotted(tab, "intervene-patching", "graph.data[0].zmax", i) for i in (0, 1))
    table = pd.read_csv(download(tab, "intervene-patching-view-csv"))
    reaches = table["effect"].abs().groupby(table["model"]).max()
    assert set(reaches.index) == {"yours/tiny", "yours/2"}
    assert first == second >= reaches.max() - 1e-6


def test_downloads_keep_the_scores_and_the_current_tab_keeps_the_address(tab):
    visit(tab, TINY_PROBES + "&site=v")
    score = note(tab, "probes-scatter").inner_text()
    picture = download(tab, "probes-scatter-view-svg").read_text()
    assert f"yours/tiny: {score[:20]}" in picture
    table = pd.read_csv(download(tab, "probes-scatter-view-csv"))
    assert (table["model"][0], table["note"][0]) == ("yours/tiny", score)

    expect(tab).to_have_url(re.compile("site=v"))
    tab.get_by_role("link", name="Probes").click()
    query_afterwards = tab.evaluate("new Promise((done) => setTimeout(done, 300, location.search))")
    assert "site=v" in query_afterwards


def test_a_file_that_cannot_be_made_or_fetched_is_reported(site, tab, monkeypatch):
    def refuse(table):
        raise InputError("Choose ", Setting("site", "v"), ".")

    visit(tab, TINY_PROBES)
    monkeypatch.setattr(answers, "to_csv", refuse)
    tab.locator("#probes-scatter-view-csv").click()
    expect(tab.locator("#file-fault")).to_contain_text("Choose “Site” = V. Nothing was saved.")
    monkeypatch.undo()

    tab.context.set_offline(True)
    tab.locator("#probes-scatter-view-csv").click()
    expect(tab.locator(".notices")).to_contain_text("cannot be reached")
    tab.context.set_offline(False)
    assert "truth" in pd.read_csv(download(tab, "probes-scatter-view-csv"))
    expect(tab.locator("#file-fault")).to_be_empty()
    # Dash logs the request that it lost. Any other fault still fails the test.
    site.faults[:] = [fault for fault in site.faults if "server did not respond" not in fault]


def test_a_narrow_screen_has_one_column_and_every_tab(tab):
    tab.set_viewport_size({"width": 390, "height": 800})
    visit(tab, "/?model=yours/tiny")
    for link in tab.locator("nav a").all():
        expect(link).to_be_in_viewport(ratio=1)
    first, second = (card(tab, f"explore-{key}").bounding_box() for key in ("gp", "rows"))
    assert (first["x"], first["width"]) == (second["x"], second["width"])
    assert first["width"] > 350
    tab.get_by_role("button", name="Controls").click()
    press(tab, "Frequency 1 (Hz)", "End")
    settle(tab)
    expect(tab.locator("#explore-pfn-view-code")).to_contain_text("[5.0, 3.1, 4.4]")
