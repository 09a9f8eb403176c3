"""Every page, driven through a real task in Chromium."""

import os
import re

import numpy as np
import pandas as pd
import peers
import pytest
from conftest import tiny_model
from playwright.sync_api import expect

import workbench
from workbench.benchmarks.dashboard import PAGE_IS_READY, chromium, running_server
from workbench.models.checkpoints import save_model
from workbench.support.browser import find_chromium

pytestmark = pytest.mark.skipif(
    not (find_chromium() or os.environ.get("CI")), reason="no Chromium on this machine"
)
PATIENCE_MS = 150_000
expect.set_options(timeout=PATIENCE_MS)
PLUGIN = (
    "import workbench; workbench.register_model('forecaster', lambda: workbench.load({name!r}))"
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    save_model(tiny_model(), folder / "tiny")
    workbench.sweep(
        {"models": [str(folder / "tiny")], "tasks": ["bandwidth"], "n_tasks": 20},
        folder / "by-hand",
    )
    plugin = folder / "plugin.py"
    plugin.write_text(PLUGIN.format(name=peers.write("chronos", folder)))
    options = "--models", str(folder), "--sweeps", str(folder), "--plugin", str(plugin)
    with (
        running_server(*options) as (address, _),
        chromium() as browser,
    ):
        yield address, browser


@pytest.fixture
def tab(site):
    address, browser = site
    context, faults = (
        browser.new_context(base_url=address, viewport={"width": 1024, "height": 900}),
        [],
    )
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on(
        "request", lambda r: r.url.startswith((address, "data:", "blob:")) or faults.append(r.url)
    )
    yield page
    overflow = page.evaluate("document.documentElement.scrollWidth - innerWidth")
    context.close()
    assert not faults
    assert overflow <= 0


def visit(tab, path):
    tab.goto(path)
    tab.wait_for_function(PAGE_IS_READY)
    assert tab.locator(".card.failed").all_inner_texts() == []


def choose(tab, id, option):
    tab.locator(f".mantine-Input-wrapper:has(#{id})").click()
    tab.get_by_role("option", name=option, exact=True).click()


def click_on(tab, locator):
    """Plotly takes clicks on a layer above its marks, and only after a hover."""
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    tab.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    tab.wait_for_timeout(400)
    tab.mouse.down()
    tab.mouse.up()


def download(tab, id):
    with tab.expect_download() as saving:
        tab.locator(f"#{id}").click()
    return saving.value.path()


def test_an_adapted_model_shows_what_it_has_and_names_what_it_lacks(tab):
    tab.goto("/?model=forecaster")
    expect(tab).to_have_url(re.compile("spacing=even"))
    expect(tab.locator("#explore-site-view-note0")).to_contain_text("blocks.1.attn.hook_pattern")
    expect(tab.locator("#explore-attention-view.lacking")).to_contain_text("only forecasts")
    expect(tab.locator("#explore-attention-view-csv")).to_be_hidden()
    tab.locator(".mantine-Input-wrapper:has(#explore-site)").click()
    gains = tab.get_by_role("option", name="Gains")
    expect(gains).to_have_attribute("data-combobox-disabled", "true")


def test_explore(tab):
    visit(tab, "/?n_context=12&spacing=even&f2=oops")
    points = tab.locator("#explore-pfn-view-graph0 .scatterlayer .point")
    expect(points).to_have_count(12)
    click_on(tab, points.nth(3))
    expect(points).to_have_count(11)
    click_on(tab, tab.locator("#explore-pfn-view-graph0 .nsewdrag"))
    expect(points).to_have_count(12)
    click_on(tab, tab.locator("#explore-map-view-graph0 .point").nth(3))
    expect(tab.locator("#explore-site-view-note0")).to_contain_text("blocks.0.hook_h")
    click_on(tab, tab.locator("#explore-attention-view-graph0 .bars .point path").nth(2))
    expect(tab).to_have_url(re.compile("query=-0"))
    tab.get_by_role("slider", name="Frequency 1 (Hz)").press("ArrowRight")
    choose(tab, "explore-compare", "yours/tiny")
    expect(tab).to_have_url(re.compile("compare=yours.*edits=.*f1=1.35"))
    visit(tab, tab.url)
    expect(tab.locator("#explore-site-view-note1")).to_contain_text("tiny: blocks.0.hook_h")
    tab.locator("#explore-gp-view-python").click()
    expect(tab.locator("#explore-gp-view-code")).to_contain_text("f1=1.35")
    assert b"<svg" in download(tab, "explore-gp-view-svg").read_bytes()
    assert download(tab, "explore-gp-view-png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv(download(tab, "explore-gp-view-csv"))["series"].eq("context").sum() == 12


def test_decode(tab):
    visit(tab, "/decode?family=sm4")
    note = tab.locator("#decode-spectra-view-note0")
    alone = note.inner_text()
    tab.get_by_role("slider", name="Realisations, M").press("End")
    expect(note).not_to_have_text(alone)
    assert float(note.inner_text().split()[2]) < float(alone.split()[2])
    choose(tab, "decode-compare", "filterbank-multi")
    expect(tab.locator("#decode-fits-view-note1")).to_contain_text("told the noise")


def test_discover(tab, tmp_path):
    visit(tab, "/discover")
    findings, message = (
        tab.locator("#discover-findings-view"),
        tab.locator("#discover-upload-message"),
    )
    expect(findings).to_contain_text("repeats every year (365.")
    x = np.arange(200)
    waves = {
        name: np.sin(2 * np.pi * x / p) + np.random.default_rng(0).normal(0, 0.01, 200)
        for name, p in (("y", 9), ("<b>z</b>", 14))
    }
    good = pd.DataFrame({"t": x, **waves}).to_csv(index=False).encode()
    uploads = [
        (b"", "empty"),
        (b"a,b\nc,d", "no rows of numbers"),
        (b"1\n" * 25_500_000, "over 50 MB"),
        (good, "Read 200 rows"),
        (good, "already open"),
    ]
    for content, response in uploads:
        (tmp_path / "mine.csv").write_bytes(content)
        with tab.expect_file_chooser() as choosing:
            tab.get_by_role("button", name="Upload a CSV").last.click()
        choosing.value.set_files(tmp_path / "mine.csv")
        expect(message).to_contain_text(response)
    expect(findings).to_contain_text("repeats every 9 ")
    choose(tab, "discover-y", "<b>z</b>")
    expect(findings).to_contain_text("repeats every 14 ")
    expect(tab.locator("#discover-section0-view-graph0 .ytitle")).to_have_text("<b>z</b>")
    assert "upload" not in tab.url
    assert workbench.load_kernel(download(tab, "discover-kernel")).noise_std == pytest.approx(
        0.01, rel=0.3
    )
    forecast = pd.read_csv(download(tab, "discover-forecast"))
    np.testing.assert_allclose(
        forecast["forecast"], np.sin(2 * np.pi * np.arange(200, 300) / 14), atol=0.05
    )


def test_probes(tab):
    visit(tab, "/probes?task=frequency&n_tasks=100&model=yours/tiny")
    note = tab.locator("#probes-scatter-view-note0")
    expect(note).to_contain_text(re.compile(r"R² (0\.[6-9]|1\.0).*untrained twin"))
    choose(tab, "probes-site", "V")
    expect(note).to_contain_text(re.compile(r"R² (-|0\.0)"))


def test_intervene(tab):
    visit(tab, "/intervene?layer=0&steer=0")
    for _ in range(10):
        tab.get_by_role("slider", name="Steer by (Hz)").press("ArrowRight")
    expect(tab.locator("#intervene-spectrum-view-note0")).to_contain_text("1.50 → 2.50 Hz")
    tab.get_by_label("Learn directions too").check()
    tab.locator("#intervene-subspaces-view-cancel").click()
    expect(tab.locator("#intervene-subspaces-view")).to_contain_text("Cancelled.")


def test_sweeps(tab):
    visit(tab, "/sweeps?models=yours/tiny&n_tasks=1000&layers=true")
    pivot = tab.locator("#sweeps-pivot-view")
    expect(pivot).to_contain_text("two-with-amplitudes")
    choose(tab, "sweeps-folder", "./by-hand")
    expect(pivot).to_contain_text("bandwidth")
    tab.locator("#sweeps-start").click()
    tab.locator("#sweeps-run-cancel").click()
    expect(tab.locator("#sweeps-run-doing")).to_have_text("Cancelled.")
    tab.locator("#sweeps-run-cancel").click()
    expect(tab.locator("#sweeps-message")).to_contain_text("finished")
    expect(pivot).to_contain_text("noise")
    choose(tab, "sweeps-columns", "source")
    expect(pivot).to_contain_text("untrained twin")
    choose(tab, "sweeps-only", "task=noise")
    expect(pivot).not_to_contain_text("frequency")


def test_geometry(tab):
    visit(tab, "/geometry?n_tasks=100&task=two-frequencies")
    choose(tab, "geometry-colour", "f2")
    choose(tab, "geometry-method", "UMAP")
    plot = tab.locator("#geometry-embeddings-view-graph0")
    expect(plot).to_contain_text("UMAP 1")
    expect(plot).to_contain_text("f2 (Hz)")
    click_on(tab, plot.locator(".point").last)
    expect(tab.locator("#geometry-signal-view-note0")).not_to_contain_text("Task 0 ")
    expect(tab.locator("#geometry-open")).to_have_attribute("href", re.compile("index=[1-9]"))
    tab.locator("#geometry-open").click()
    expect(tab.locator("#explore-signal")).to_have_value("Task: Two frequencies")
    expect(tab.locator("#explore-pfn-view-graph0 .scatterlayer .point")).to_have_count(100)


def test_attention(tab):
    visit(tab, "/attention?n_inputs=1")
    note = tab.locator("#attention-localisation-view-note0")
    before = note.inner_text()
    choose(tab, "attention-n_inputs", "5")
    expect(note).not_to_have_text(before)
    expect(tab.locator("#attention-live-view-note0")).to_contain_text("vanilla")
    methods = pd.read_csv(download(tab, "attention-accuracy-view-csv"))["method"]
    assert {"ridge", "dva-64d"} < set(methods)
