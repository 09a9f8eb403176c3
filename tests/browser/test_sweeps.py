"""Starting, resuming and reading sweeps."""

import zipfile

import pandas as pd
import pytest
from playwright.sync_api import expect

import workbench
from browser.driving import card, choose, download, plotted, show, visit
from workbench.core.paths import cache_root
from workbench.sweeps.cells import Cell

pytestmark = pytest.mark.slow


def test_a_sweep_shows_its_progress_and_resumes_after_a_newer_one(tab, hold):
    visit(tab, "/sweeps?models=yours/tiny&tasks=frequency&sites=h&n_tasks=100&layers=true")
    hold(Cell, "run")
    status = tab.locator("#sweeps-status")
    tab.locator("#sweeps-start").click()
    expect(status).to_contain_text("Running. 0 of 2 cells")
    expect(status).to_be_in_viewport()
    tab.locator("#sweeps-cancel").click()
    expect(status).to_contain_text("Stopping")
    hold.release.set()
    expect(status).to_contain_text("Unfinished: 1 of 2 cells")
    expect(show(tab, "sweeps-bars")).to_contain_text("unfinished: only 1 of its 2 cells")
    older = tab.url

    tab.locator("#sweeps-start").click()
    expect(status).to_contain_text("has finished")
    visit(tab, older)
    tab.locator("#sweeps-resume").click()
    expect(status).to_contain_text("has finished")
    expect(show(tab, "sweeps-bars")).not_to_contain_text("unfinished")
    expect(show(tab, "sweeps-layers").locator(".point")).to_have_count(2)


def test_a_sweep_from_before_a_restart_resumes(tab, site):
    def interrupt(what, done, total):
        if done:
            raise KeyboardInterrupt

    spec = {"models": ["dva@30", "dva@300"], "n_tasks": 20, "n_context": 12, "controls": []}
    with pytest.raises(KeyboardInterrupt):
        workbench.sweep(spec, cache_root() / "sweeps" / ("a" * 32), progress=interrupt)
    visit(tab, "/sweeps?folder=run-" + "a" * 32)
    tab.locator("#sweeps-resume").click()
    expect(tab.locator("#sweeps-status")).to_contain_text("has finished")
    expect(show(tab, "sweeps-steps").locator(".xtick text")).to_have_text(["30", "300"])


def test_ones_own_models_show_by_name_beside_their_controls(tab, site):
    visit(tab, "/sweeps")
    choose(tab, "sweeps-folder", "./by-hand")
    choose(tab, "sweeps-rows", "model")
    choose(tab, "sweeps-columns", "source")
    expect(card(tab, "sweeps-bars").locator(".xtick text")).to_have_text(
        ["tiny", f"{site.folder.name}/2"]
    )
    expect(show(tab, "sweeps-pivot")).to_contain_text("untrained twin")


def test_a_server_without_chromium_gives_the_papers_figures_as_html(tab, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CHROMIUM", "none")
    visit(tab, "/sweeps?only=model%3Ddva-paper")
    with zipfile.ZipFile(download(tab, "sweeps-bars-view-paper")) as packed:
        assert {"bars.html", "bars.csv", "captions.txt"} < set(packed.namelist())
        assert b"\\toprule" in packed.read("table.tex")
        assert b"dva-paper" in packed.read("table.tex")
        assert b"WORKBENCH_CHROMIUM" in packed.read("captions.txt")


def test_a_score_far_below_zero_stays_on_the_axis(tab):
    only = "&only=model%3Ddva-paper&only=task%3Dtwo-with-amplitudes&only=site%3Dh"
    visit(tab, "/sweeps?rows=target&columns=source" + only)
    lowest = pd.read_csv(download(tab, "sweeps-bars-view-csv"))["r2"].min()
    assert plotted(tab, "sweeps-bars", "graph.layout.yaxis.range[0]") < lowest < -0.15
