"""Files that leave a page, and a file that is dropped on one."""

import json
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from browser.driving import card, download, show, visit

pytestmark = pytest.mark.slow

_DROP = """(text) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], "dropped.csv"));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def test_a_dropped_file_gives_its_gaps_findings_and_report(tab):
    visit(tab, "/discover?file=nile")
    t = np.delete(np.arange(80), [30, 31])
    y = np.sin(2 * np.pi * t / 8) + np.random.default_rng(0).normal(0, 0.01, len(t))
    tab.evaluate(_DROP, pd.DataFrame({"t": t, "y": y}).to_csv(index=False))
    expect(tab.locator("#discover-upload-message")).to_contain_text("78 rows from dropped.csv")
    expect(card(tab, "discover-findings")).to_contain_text(re.compile(r"repeats every (7\.9|8)"))

    gaps = pd.read_csv(download(tab, "discover-findings-view-gaps"))
    np.testing.assert_allclose(gaps.iloc[:, :2], [[30, -1], [31, -(0.5**0.5)]], atol=0.03)
    findings = json.loads(download(tab, "discover-findings-view-findings").read_text())
    assert findings["periods"][0]["period"] == pytest.approx(8, rel=0.01)
    report = download(tab, "discover-findings-view-report").read_text("utf-8")
    assert "dropped.csv" in report
    assert "Back-test" in report


def test_a_file_has_the_length_that_was_typed_just_before_the_click(tab):
    visit(tab, "/discover?file=nile&method=gp")
    tab.get_by_label("Points to forecast").fill("7")
    assert len(pd.read_csv(download(tab, "discover-findings-view-forecast"))) == 7
    show(tab, "discover-forecast")
    tab.get_by_label("Points to forecast").fill("9")
    assert "Points to forecast: 9" in download(tab, "discover-forecast-view-svg").read_text()


def test_a_sweeps_download_for_a_paper_is_a_page_wide(tab):
    visit(tab, "/sweeps")
    show(tab, "sweeps-bars")
    with zipfile.ZipFile(download(tab, "sweeps-bars-view-paper")) as packed:
        assert packed.read("bars.png").startswith(b"\x89PNG")
        assert b"<svg" in packed.read("bars.svg")
        points = re.search(rb"/MediaBox \[0 0 ([\d.]+)", packed.read("bars.pdf"))[1]
    assert float(points) / 72 == pytest.approx(6.5, abs=0.05)
