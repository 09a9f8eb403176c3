"""The Tables page, from an upload to the reasons for a clicked row."""

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from browser.driving import card, choose, click_on, note, plotted, show, upload, visit


def test_a_clicked_row_of_an_upload_is_explained_under_the_files_own_names(tab, tmp_path):
    rng = np.random.default_rng(0)
    dose = rng.normal(size=28).round(2)
    outcome = np.where(dose > 0, "well", "ill")
    table = pd.DataFrame({"outcome": outcome, "<b>dose</b>": dose, "age": rng.integers(20, 80, 28)})
    visit(tab, "/tables?n_context=64")
    expect(card(tab, "tables-scores")).to_contain_text("rmse", ignore_case=True)
    upload(tab, tmp_path / "trial.csv", table.to_csv(index=False).encode(), "28 rows", "tables")
    choose(tab, "tables-y", "outcome")
    expect(card(tab, "tables-scores")).to_contain_text("auc", ignore_case=True)
    expect(card(tab, "tables-scores")).to_contain_text("random forest")

    expect(card(tab, "tables-held-out")).to_contain_text("true class's probability")
    points = show(tab, "tables-held-out").locator(".scatterlayer .trace").first.locator(".point")
    line = plotted(tab, "tables-held-out", "graph.data[0].customdata[3]")
    click_on(tab, points.nth(3))
    expect(tab.locator("#tables-row")).to_have_value(line)
    expect(note(tab, "tables-columns")).to_contain_text(f"For row {line}, the probability of")
    expect(show(tab, "tables-columns")).to_contain_text(f"<b>dose</b> = {dose[int(line) - 2]:g}")
    expect(show(tab, "tables-rows")).to_contain_text("y = well")
    expect(show(tab, "tables-layers").locator(".point")).to_have_count(8)
