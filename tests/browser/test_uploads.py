"""An upload's settings are its own, and it outlives Reload and Back."""

import io
import re

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from browser.conftest import WIDE
from browser.driving import card, choose, go_to, is_in_state, upload, visit


def wave(period, n=60):
    return (
        5 + np.sin(2 * np.pi * np.arange(n) / period) + np.random.default_rng(0).normal(0, 0.02, n)
    )


def test_settings_stay_with_their_file_and_the_file_with_its_tab(tab, tmp_path):
    visit(tab, "/discover?file=nile")
    findings, code = card(tab, "discover-findings"), tab.locator("#discover-findings-view-code")
    dates = pd.date_range("2000-01-01", periods=60, freq="MS")
    first = pd.DataFrame({"date": dates.strftime("%d/%m/%Y"), "kind": "a", "y": wave(12)})
    upload(
        tab,
        tmp_path / "first.csv",
        first.to_csv(index=False, sep=";", decimal=",").encode(),
        "rows from",
    )
    choose(tab, "discover-date_order", "dmy")
    choose(tab, "discover-decimal", "comma")
    tab.get_by_label("Keep rows where").fill("kind=a")
    tab.get_by_label("Keep rows where").press("Enter")
    expect(code).to_contain_text("where=['kind=a']")
    choose(tab, "discover-method", "Past values, for sparse counts")
    expect(tab.locator("#discover-method")).to_have_value(re.compile("Past"))
    tab.wait_for_timeout(200)  # for the address to be written

    tab.reload()
    expect(code).to_contain_text("date_order='dmy'")
    expect(tab.locator("#discover-file")).to_have_value("first.csv")
    tab.get_by_role("link", name="Attention").click()
    expect(card(tab, "attention-localisation")).to_be_visible()
    tab.go_back()
    expect(code).to_contain_text("where=['kind=a']")
    expect(tab.locator("#discover-decimal")).to_have_value("comma")

    second = pd.DataFrame({"date": dates.strftime("%Y-%m-%d"), "y": wave(6).round(3)})
    upload(tab, tmp_path / "second.csv", second.to_csv(index=False).encode(), "rows from")
    expect(findings).to_contain_text("repeats every half year")
    for setting in ("where", "date_order", "decimal"):
        expect(code).not_to_contain_text(f"{setting}=")
        expect(tab.locator(f"#discover-{setting}")).to_have_value("")
    expect(tab.locator("#discover-method")).to_have_value("The one that suits the series")

    tab.get_by_role("link", name="Attention").click()
    expect(card(tab, "attention-localisation")).to_be_visible()
    tab.get_by_role("link", name="Discover").click()
    choose(tab, "discover-file", "first.csv")
    expect(code).to_contain_text("where=['kind=a']")
    expect(tab).to_have_url(re.compile("upload-"))

    tab.evaluate("sessionStorage.clear()")  # as in any other tab
    go_to(tab, tab.url)
    expect(findings).to_contain_text("only in the tab that sent it")


def test_a_huge_file_is_refused_unread_and_a_workbook_offers_its_sheets_and_groups(tab, tmp_path):
    visit(tab, "/discover?file=nile")
    sent = []
    tab.on("request", lambda request: sent.append(request.url))
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(450_000_000)
    with tab.expect_file_chooser() as choosing:
        tab.locator("#discover-upload").click()
    choosing.value.set_files(tmp_path / "huge.csv")
    expect(tab.locator("#discover-upload-message")).to_contain_text("huge.csv is over 50 MB")
    assert not any("upload" in url for url in sent)
    tab.set_viewport_size({"width": 390, "height": 800})  # where the controls are folded away
    expect(tab.locator("#discover-upload-message")).to_be_in_viewport()
    tab.set_viewport_size(WIDE)

    shops = [
        pd.DataFrame({"t": range(60), "shop": s, "sold": wave(p)}) for s, p in (("a", 5), ("b", 8))
    ]
    with pd.ExcelWriter(book := io.BytesIO()) as writer:
        pd.DataFrame({"t": range(60), "y": wave(11)}).to_excel(
            writer, sheet_name="all", index=False
        )
        pd.concat(shops).to_excel(writer, sheet_name="by shop", index=False)
    upload(tab, tmp_path / "book.xlsx", book.getvalue(), "Read 60 rows")
    findings = card(tab, "discover-findings")
    expect(findings).to_contain_text("“Sheet” = by shop picks one")
    choose(tab, "discover-sheet", "by shop")
    expect(findings).to_contain_text("“Group by” = shop analyses each")
    expect(findings).not_to_contain_text("--")
    findings.get_by_role("button", name="Undo the last change").click()
    is_in_state(tab, "discover-findings", "ready")
    choose(tab, "discover-sheet", "by shop")
    findings.get_by_role("button", name="Set “Group by” = shop").click()
    expect(findings).not_to_contain_text("analyses each")
    choose(tab, "discover-member", "b")
    expect(tab.locator("#discover-findings-view-code")).to_contain_text("where=['shop=b']")
    expect(findings).to_contain_text(re.compile(r"repeats every (7\.9|8)"))
