"""Every page, driven through a real task."""

import re

import numpy as np
import pandas as pd
import pytest
from conftest import long_table
from playwright.sync_api import expect

import workbench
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
    settle,
    show,
    upload,
    values,
    visit,
)
from workbench.dashboard.pages import probing


def test_an_adapted_model_shows_what_it_has_and_names_what_it_lacks(tab):
    go_to(tab, "/?model=forecaster")
    expect(tab).to_have_url(re.compile("spacing=even"))
    expect(show(tab, "explore-site")).to_contain_text("blocks.1.attn.hook_pattern")
    card(tab, "explore-attention").scroll_into_view_if_needed()
    is_in_state(tab, "explore-attention", "lacking")
    expect(card(tab, "explore-attention")).to_contain_text("only forecasts")
    expect(tab.locator("#explore-attention-view-csv")).to_be_hidden()
    tab.locator(".mantine-Input-wrapper:has(#explore-site)").click()
    gains = tab.get_by_role("option", name="Gains")
    expect(gains).to_have_attribute("data-combobox-disabled", "true")


def test_an_adapted_model_is_offered_only_what_it_can_patch(tab):
    go_to(tab, "/intervene?model=forecaster&site=self_attn_out&vary=period&controls=false")
    expect(tab.locator(".notices")).to_contain_text("Site to patch cannot be “self_attn_out”")
    expect(show(tab, "intervene-patching")).to_contain_text("The largest is")
    expect(tab.locator("#intervene-patching-view-code")).to_contain_text("vary='period'")
    reason = re.compile("only forecasts")
    expect(tab.locator("#intervene-along-box")).to_have_attribute("data-reason", reason)


def test_an_adapted_model_has_a_geometry(tab):
    visit(tab, "/geometry?model=forecaster&n_tasks=100")
    show(tab, "geometry-embeddings")
    table = pd.read_csv(download(tab, "geometry-embeddings-view-csv"))
    expect(card(tab, "geometry-embeddings")).to_contain_text(f"ρ = {table['rho'][0]:z.2f}")
    assert table["model"].eq("forecaster").all() and table["task"].max() == 99


def test_an_adapted_model_without_a_curve_leaves_the_others_in_place(tab):
    visit(tab, "/attention?model=forecaster&other=yours/tiny")
    expect(show(tab, "attention-live")).to_contain_text("forecaster: This model has no")
    assert plotted(tab, "attention-live", "graph.data[0].name") == "tiny"


@pytest.mark.parametrize("name", ["of-tiny", "of-forecaster"])
def test_a_users_own_autoencoder_is_steered_and_its_files_are_named(tab, name):
    visit(tab, f"/features?autoencoder=yours/{name}")
    feature = re.search(r"Feature (\d+) is active", note(tab, "features-map").inner_text())[1]
    press(tab, "Factor (0 ablates, 2 boosts)", "End")
    expect(note(tab, "features-steering")).to_contain_text(f"feature {feature} times 4")
    show(tab, "features-tuning")
    with tab.expect_download() as saving:
        tab.locator("#features-tuning-view-csv").click()
    assert saving.value.suggested_filename == f"features-tuning-{name}_feature_{feature}.csv"


def test_explore(tab):
    visit(tab, "/")
    assert tab.url.endswith("/")
    expect(show(tab, "explore-stream")).to_contain_text("the gain peaks at 1.30 Hz")
    is_in_state(tab, "explore-sites", "deferred")
    assert card(tab, "explore-sites").locator(".js-plotly-plot").count() == 0
    show(tab, "explore-weights")
    expect(note(tab, "explore-weights")).to_contain_text(
        re.compile(r"x = 0\.20.*cosine is 0\.[89]")
    )
    click_on(tab, tab.locator("#explore-weights-view-graph0 .bars .point path").nth(2))
    expect(note(tab, "explore-weights")).to_contain_text("x = -0.")
    show(tab, "explore-map")
    click_on(tab, tab.locator("#explore-map-view-graph0 .point").nth(3))
    expect(show(tab, "explore-site")).to_contain_text("blocks.0.hook_h")
    press(tab, "Frequency 1 (Hz)", "ArrowRight")
    choose(tab, "explore-compare", "yours/tiny")
    expect(tab).to_have_url(re.compile(r"/\?compare=yours.*f1=1.35"))
    visit(tab, tab.url)
    show(tab, "explore-gp").locator("#explore-gp-view-python").click()
    expect(tab.locator("#explore-gp-view-code")).to_contain_text("[1.35, 3.1, 4.4]")
    picture = download(tab, "explore-gp-view-png").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert int.from_bytes(picture[16:20]) == 3 * plotted(tab, "explore-gp", "graph.layout.width")
    assert pd.read_csv(download(tab, "explore-gp-view-csv"))["series"].eq("context").sum() == 40
    expect(show(tab, "explore-stream").locator(".note").last).to_contain_text("no frequency stream")


_PICTURE = """[
    ...[...graph.querySelectorAll(".hm image")].map((map) => map.href.baseVal),
    ...[...graph.querySelectorAll(".js-line, .js-fill")].map((line) => line.getAttribute("d")),
    ...[...graph.querySelectorAll(".point")].map((point) => point.getAttribute("transform")),
    ...[...graph.querySelectorAll("text")].map((label) => label.textContent).sort(),
]"""


@pytest.mark.parametrize("name", ["explore-pfn", "explore-stream"])
def test_a_figure_whose_traces_alone_were_redrawn_equals_one_drawn_afresh(tab, name):
    visit(tab, "/")
    show(tab, name)
    before = plotted(tab, name, _PICTURE)
    plotted(tab, name, "void graph.on('plotly_react', () => (graph.isWhollyRedrawn = true))")
    press(tab, "Frequency 1 (Hz)", "ArrowRight")
    expect(tab).to_have_url(re.compile("f1=1.35"))
    is_in_state(tab, name, "ready")
    assert not plotted(tab, name, "graph.isWhollyRedrawn")
    quickly = plotted(tab, name, _PICTURE)
    visit(tab, tab.url)
    show(tab, name)
    assert before != quickly == plotted(tab, name, _PICTURE)


def test_decode(tab):
    visit(tab, "/decode?family=sm4&decoder=spectral")
    distance = note(tab, "decode-spectra")
    alone = distance.inner_text()
    press(tab, "Realisations, M", "End")
    expect(distance).not_to_have_text(alone)
    assert float(distance.inner_text().split()[2]) < float(alone.split()[2])


def test_discover(tab, tmp_path):
    visit(tab, "/discover?file=nile")
    x = np.arange(120)
    noise = np.random.default_rng(0).normal(0, 0.01, 120)
    waves = {name: np.sin(2 * np.pi * x / p) + noise for name, p in (("y", 9), ("<b>z</b>", 14))}
    good = pd.DataFrame({"t": x, **waves}).to_csv(index=False).encode()
    uploads = [
        (b"", "empty"),
        (b"a,b\nc,d", "no rows of numbers"),
        (good, "Read 120 rows"),
        (good, "already open"),
    ]
    for content, response in uploads:
        upload(tab, tmp_path / "mine.csv", content, response)
    findings = card(tab, "discover-findings")
    expect(findings).to_contain_text(re.compile(r"repeats every (8\.9|9)"))
    expect(findings).to_contain_text("“y” = <b>z</b> picks another")
    choose(tab, "discover-y", "<b>z</b>")
    expect(findings).to_contain_text(re.compile(r"repeats every (13\.9|14)"))
    expect(show(tab, "discover-forecast").locator(".ytitle")).to_have_text("<b>z</b>")
    assert re.search(r"/discover\?file=upload-\w{6}$", tab.url)
    kernel = workbench.load_kernel(download(tab, "discover-findings-view-kernel"))
    assert kernel.noise_std == pytest.approx(0.01, rel=0.3)
    choose(tab, "discover-method", "The PFN")
    expect(show(tab, "discover-points")).to_contain_text("Points that the forecast leans on")
    choose(tab, "discover-method", "The GP")
    expect(tab.locator("#discover-points-view-code")).to_contain_text("method='gp'")
    tab.get_by_label("Points to forecast").fill("30")
    tab.get_by_label("Points to forecast").press("Enter")
    show(tab, "discover-forecast")
    expect(tab.locator("#discover-forecast-view-code")).to_contain_text("steps=30")
    forecast = pd.read_csv(download(tab, "discover-findings-view-forecast"))
    truth = np.sin(2 * np.pi * np.arange(120, 150) / 14)
    np.testing.assert_allclose(forecast["forecast"], truth, atol=0.05)

    tab.get_by_role("link", name="Open this series in Explore").click()
    expect(tab.locator("#explore-signal")).to_have_value("Your series")
    show(tab, "explore-pfn")
    shown = pd.read_csv(download(tab, "explore-pfn-view-csv")).query("series == 'context'")
    assert np.corrcoef(shown["y"], waves["<b>z</b>"])[0, 1] > 0.9999
    expect(tab).to_have_url(re.compile(r"/\?points=upload-\w{6}$"))


def test_probes(tab, monkeypatch):
    monkeypatch.setattr(probing, "_POOLINGS", ("mean",))  # attention pooling is slow to train
    visit(tab, "/probes?task=frequency&n_tasks=100&model=yours/tiny")
    score = note(tab, "probes-scatter")
    expect(score).to_contain_text(re.compile(r"R² (0\.[6-9]|1\.0).*untrained twin"))
    choose(tab, "probes-site", "V")
    expect(score).to_contain_text(re.compile(r"R² (-|0\.0).*from V \(encoder\)"))
    expect(note(tab, "probes-layers")).to_contain_text("not the encoder's")
    choose(tab, "probes-layer", "0")
    expect(show(tab, "probes-pooling").locator(".legend")).to_contain_text("V (layer 0)")


def test_the_equaliser(tab):
    visit(tab, "/intervene?model=dva-spectral&site=spectrum&controls=false")
    amplitudes = note(tab, "intervene-forecast")
    expect(amplitudes).to_contain_text(re.compile(r"2.6 Hz, 1\.0\d → 0\.0"))
    muted = plotted(tab, "intervene-kernel", "graph.data[2].y.bdata")
    press(tab, "Level (0 mutes, 2 boosts)", "End")
    expect(amplitudes).to_contain_text(re.compile(r"2.6 Hz, 1\.0\d → [2-9]"))
    settle(tab)
    assert plotted(tab, "intervene-kernel", "graph.data[2].y.bdata") != muted


def test_geometry(tab):
    visit(tab, "/geometry?model=yours/tiny&n_tasks=100&task=two-frequencies&panels=sites")
    choose(tab, "geometry-colour", "f2")
    plot = tab.locator("#geometry-embeddings-view-graph0")
    expect(plot).to_contain_text("f2 (Hz)")
    expect(note(tab, "geometry-embeddings")).to_contain_text("Left out")
    click_on(tab, plot.locator(".trace").first.locator(".point").last)
    expect(tab).to_have_url(re.compile("index=[1-9]"))
    index = int(re.search(r"index=(\d+)", tab.url)[1])
    show(tab, "geometry-embeddings")
    points, ring = (values(tab, "geometry-embeddings", trace, "x") for trace in (0, 1))
    assert ring[0] == points[index]
    expect(show(tab, "geometry-signal")).to_contain_text(f"Task {index} ")
    tab.get_by_role("link", name="Open this signal in Explore").click()
    expect(tab.locator("#explore-signal")).to_have_value("Task: Two frequencies")
    expect(tab.locator("#explore-pfn-view-graph0 .scatterlayer .point")).to_have_count(100)


def test_geometry_takes_an_upload_and_a_point_opens_its_series(tab, tmp_path):
    visit(tab, "/geometry?model=yours/tiny&n_tasks=100")
    table = long_table(30).replace("slow", "<b>slow</b>")
    upload(tab, tmp_path / "long.csv", table.to_csv(index=False).encode(), "rows from", "geometry")
    plot = tab.locator("#geometry-embeddings-view-graph0")
    expect(plot.locator(".legend")).to_contain_text("<b>slow</b>")
    click_on(tab, plot.locator(".scatterlayer .trace").nth(1).locator(".point").last)
    expect(show(tab, "geometry-signal")).to_contain_text(re.compile(r"Series s[1-9]"))
    name = re.search(r"Series (s\d+)", note(tab, "geometry-signal").inner_text())[1]
    tab.get_by_role("link", name="Open this signal in Explore").click()
    points = tab.locator("#explore-pfn-view-graph0 .scatterlayer .point")
    expect(points).to_have_count(int((table["id"] == name).sum()))


def test_attention(tab):
    visit(tab, "/attention?n_inputs=1")
    expect(note(tab, "attention-localisation")).to_contain_text("mean of 3 seeds")
    choose(tab, "attention-n_inputs", "50")
    expect(note(tab, "attention-localisation")).to_contain_text("one seed")
    expect(note(tab, "attention-live")).to_contain_text("vanilla")
    expect(show(tab, "attention-regimes")).to_contain_text("100-D")
    show(tab, "attention-accuracy")
    methods = pd.read_csv(download(tab, "attention-accuracy-view-csv"))["method"]
    assert {"ridge", "dva-64d"} < set(methods)
