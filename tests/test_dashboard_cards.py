"""What any card says and saves, and what Discover, Sweeps and Analyses make of that."""

import io
import json
import threading
import zipfile
from urllib.parse import parse_qsl

import numpy as np
import pandas as pd
import pytest
from conftest import tiny_model
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.core.calls import Call
from workbench.core.errors import InputError, MissingPart, Note, Setting
from workbench.core.memo import Memo
from workbench.core.plotting.data import with_table
from workbench.core.plotting.theme import BLUE, error_bars, figure, line, log_axis
from workbench.core.progress import Cancelled, silent
from workbench.core.tables import of_kind
from workbench.dashboard import answers
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Hidden, Slider, plain
from workbench.dashboard.page import Page, Shown, View
from workbench.dashboard.pages import every_page, sweeps
from workbench.dashboard.python import result_of
from workbench.dashboard.scales import share_scales
from workbench.interventions.metrics import NUMBER_METRICS
from workbench.models.checkpoints import save_model
from workbench.reading.files import Upload
from workbench.sweeps.analyses import ANALYSES
from workbench.sweeps.folder import read_sweep


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_model(tiny_model(), folder / "tiny")
    save_model(tiny_model("spectral"), folder / "spectral")
    return Catalogue(folder, folder)


@pytest.fixture(scope="module")
def pages(catalogue):
    return {page.id(): page for page in every_page(catalogue)}


def answer(page, key, **raw):
    return answers.draw(page, page.view(key), page.settings(raw))


def saved(page, key, label, **raw):
    name, content = answers.file_of(page, page.view(key), label, page.settings(raw))
    return name, pd.read_csv(io.BytesIO(content)) if name.endswith(".csv") else content


def page_of(function):
    sidebar = [
        Choice("model", "Model", "a", plain("a", "b")),
        Choice("compare", "Compare with", None, plain("a", "b")),
        Slider("centre", "Centre (Hz)", 1.0, 0, 5, 0.1),
        Hidden("points", "Your series", ""),
    ]
    return Page("Toy", "/toy", None, "", sidebar, [View("card", "", "", function)], "model")


def curve(*values):
    drawn = figure([line(np.arange(len(values)), values, "curve", BLUE)], "x", "y")
    return with_table(drawn, pd.DataFrame({"y": values, "note": "its own"}))


def test_the_librarys_notes_reach_the_card_and_its_csv_also_from_a_remembered_result():
    def tasks():
        return of_kind(pd.DataFrame(), "", [Note("Two were dropped; see ", Setting("centre"))])

    def scores(tasks):
        return of_kind(pd.DataFrame(), "", ["The twin is left out."])

    def card(model):
        result_of(Call(scores, Call(tasks)))
        return Shown(curve(1, 2), "", ["The twin is left out."])

    page, notes = page_of(card), ["The twin is left out.", "Two were dropped; see “Centre (Hz)”"]
    for _ in range(2):
        assert answer(page, "card")["slots"][0]["notes"] == notes
    assert saved(page, "card", "CSV")[1]["note (card)"][0] == " ".join(notes)


def test_a_file_names_and_holds_what_the_card_was_drawn_from_but_no_uploads_key():
    page = page_of(lambda model, centre, points: Shown(curve(centre), "", subject="feature 8/0"))
    raw = {"model": "b", "compare": "a", "centre": 2.5, "points": "upload-secret"}
    name, table = saved(page, "card", "CSV", **raw)
    assert name == "toy-card-b-feature_8_0-a.csv"
    assert table[["model", "y", "settings"]].to_numpy().tolist() == [
        [model, 2.5, "Centre (Hz): 2.5"] for model in "ba"
    ]
    slot = answer(page, "card", **raw)["slots"][1]
    assert (slot["stem"], slot["settings"]) == ("toy-card-a-feature_8_0", "Centre (Hz): 2.5")


@pytest.mark.parametrize("kind", [InputError, MissingPart])
def test_one_models_refusal_keeps_the_others_curve(kind):
    def card(model):
        if model == "a":
            raise kind("Too low for ", Setting("centre"), ".")
        return Shown(curve(1, 2), "")

    found = answer(page_of(card), "card", compare="b")
    refused, drawn = found["slots"]
    assert (found["state"], refused["warnings"]) == ("ready", ["Too low for “Centre (Hz)”."])
    assert "figure" in drawn


def test_an_error_offers_only_the_advice_that_a_control_can_take():
    def card(centre):
        advised = [Setting("centre", own) for own in (centre, 99, 2)]
        raise InputError(*advised, Setting("model", "c"), Setting("device", "cpu"))

    assert answer(page_of(card), "card")["advice"] == [
        {"label": "Set “Centre (Hz)” = 2", "changes": {"centre": 2}}
    ]


_HEIGHTS = st.lists(st.floats(0.001, 1000), min_size=2, max_size=4, unique=True).map(np.array)


@settings(max_examples=20, derandomize=True)
@given(_HEIGHTS, _HEIGHTS, st.booleans())
def test_compared_charts_share_an_axis_that_holds_both_with_their_intervals(first, second, is_log):
    def chart(y):
        trace = {"type": "scatter", "y": y, "yaxis": "y2", "error_y": error_bars(y, y / 2, 3 * y)}
        return {"data": [trace], "layout": {"yaxis2": log_axis("y") if is_log else {}}}

    charts = [chart(first), chart(second)]
    share_scales(charts)
    ends, other = (np.array(own["layout"]["yaxis2"]["range"]) for own in charts)
    reach = np.array([min(*first, *second) / 2, 3 * max(*first, *second)])
    reach = np.log10(reach) if is_log else reach
    assert ends.tolist() == other.tolist()
    assert ends[0] < reach[0] < reach[1] < ends[1]
    assert np.ptp(ends) < 1.2 * np.ptp(reach)


def test_two_models_lenses_share_their_axis(pages):
    raw = {"model": "yours/tiny", "compare": "yours/spectral", "n_tasks": "4", "controls": False}
    first, second = (
        slot["figure"]["layout"]["yaxis"]["range"]
        for slot in answer(pages["analyses-lens"], "result", **raw)["slots"]
    )
    assert first == second


def test_cancelling_one_waiter_does_not_restart_what_another_waits_for():
    memo, starts, results, is_awaited = Memo(1), [], [], threading.Event()

    def cancelled(*status):
        raise Cancelled

    def wait():
        results.append(memo.get("key", search, lambda *status: is_awaited.set()))

    def search(report):
        starts.append(1)
        if len(starts) == 1:
            other.start()
            is_awaited.wait(10)
        report("searching", 1, 2)
        return "found"

    other = threading.Thread(target=wait)
    memo.get("key", search, cancelled)
    other.join(10)
    assert (results, len(starts)) == (["found"], 1)
    with pytest.raises(Cancelled):
        memo.get("unshared", search, cancelled)


def test_the_analyses_offer_only_the_metrics_of_numbers(pages):
    for name in (name for name, own in ANALYSES.items() if "metric" in own.model_fields):
        page = pages[f"analyses-{name}"]
        assert tuple(page.controls["metric"].listed(page.settings({}))) == NUMBER_METRICS


# Discover


def upload(catalogue, *tables, name="shops.csv"):
    return catalogue.uploads.keep(Upload(name, pd.concat(tables).to_csv(index=False).encode()))


def shop(name, n=40, level=10):
    t = np.arange(n)
    noise = np.random.default_rng(0).normal(0, 0.05, n)
    return pd.DataFrame({"t": t, "shop": name, "sold": level + np.sin(2 * np.pi * t / 8) + noise})


@pytest.fixture(scope="module")
def shops(catalogue):
    """The first is too short, one has no name, and a row has no time."""
    stray = pd.DataFrame({"t": ["?"], "shop": "", "sold": 1})
    key = upload(catalogue, shop("new", 2), shop("", 41, 50), shop("O'Neil's"), stray)
    return {"file": key, "group": ["shop"], "x": "t", "y": "sold"}


def test_a_short_first_group_is_named_and_the_advice_shows_a_blank_one(pages, shops):
    failed = answer(pages["discover"], "findings", **shops)
    assert failed["message"].startswith("In group 'new': ")
    (advice,) = failed["advice"]
    assert advice["changes"] == {"member": "(blank)"}
    (slot,) = answer(pages["discover"], "findings", **shops | advice["changes"])["slots"]
    assert any("Used 41 rows" in note for note in slot["notes"])
    assert any("Dropped 1 row" in warning for warning in slot["warnings"])


def test_a_forecasts_files_hold_its_group_level_and_length(pages, shops):
    raw = shops | {"member": "(blank)", "steps": "7", "level": 0.8, "method": "gp"}
    name, table = saved(pages["discover"], "findings", "Forecast (CSV)", **raw)
    assert (name, len(table)) == ("forecast-shops_blank.csv", 7)
    assert (set(table["level"]), set(table["method"])) == ({0.8}, {"gp"})
    assert "group" in table
    assert table["forecast"].mean() == pytest.approx(50, abs=1)
    assert (
        json.loads(saved(pages["discover"], "findings", "Findings (JSON)", **raw)[1])["group"] == ""
    )


def test_advice_with_an_apostrophe_joins_the_conditions_that_there_are(pages, catalogue):
    both = pd.concat([shop("Rye", 30), shop("O'Neil's", level=50)])
    key = upload(catalogue, both.assign(kind="it's"), both.assign(kind="other"))
    raw = {"file": key, "where": "kind=it's"}
    advice = answer(pages["discover"], "findings", **raw)["advice"]
    (changes,) = (own["changes"] for own in advice if "where" in own["changes"])
    assert pages["discover"].settings(raw | changes)["where"] == ("kind=it's", "shop=O'Neil's")


def test_explore_gets_the_summed_series(pages, catalogue):
    rows = pd.concat([shop("a"), shop("a")]).drop(columns="shop")
    found = answer(pages["discover"], "findings", file=upload(catalogue, rows), aggregate="sum")
    points = pages["explore"].settings(dict(parse_qsl(found["link"][2:])))["points"]
    np.testing.assert_allclose(points, rows.groupby("t", as_index=False)["sold"].sum())


def test_every_group_can_be_chosen(pages, catalogue):
    names = np.repeat([f"s{number}" for number in range(520)], 2)
    table = pd.DataFrame({"t": [0, 1] * 520, "shop": names, "sold": np.arange(1040.0)})
    raw = {"file": upload(catalogue, table), "group": ["shop"], "member": "s519"}
    chosen = pages["discover"].settings(raw | {"x": "t", "y": "sold"})
    props = chosen.controls["member"].props(chosen)
    assert (chosen["member"], len(props["data"]), props["searchable"]) == ("s519", 520, True)


@pytest.mark.parametrize(("name", "key"), [("discover", "file"), ("probes", "task")])
def test_a_tabs_uploads_stay_listed_for_that_tab_alone(pages, catalogue, name, key):
    sent = [upload(catalogue, shop("a", n), name="mine.csv") for n in (5, 6)]
    control = pages[name].controls[key]
    listed = control.listed(pages[name].settings({"uploads": [*sent, "upload-dropped"]}))
    uploads = {own: label for own, label in listed.items() if own.startswith("upload-")}
    assert uploads == dict(zip(sent, ["mine.csv", "mine.csv (2)"], strict=True))
    assert not set(sent) & set(control.listed(pages[name].settings({})))


# Sweeps


def test_a_filtered_sweep_says_so_in_every_file_also_without_chromium(pages, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CHROMIUM", "none")
    results = read_sweep("table3").query("target == 'all'")
    control = next(own for own in results["source"].unique() if "shuffled" in own)
    raw = {"only": [f"source={control}"]}
    name, pivot = saved(pages["sweeps"], "pivot", "CSV", **raw)
    assert "shuffled" in name
    assert set(pivot["source"]) == {control}
    assert f"source is {control}" in pivot["note"][0]
    with zipfile.ZipFile(
        io.BytesIO(saved(pages["sweeps"], "bars", "Paper (ZIP)", **raw)[1])
    ) as zip:
        assert {"bars.html", "bars.csv", "table.tex", "captions.txt"} < set(zip.namelist())
        assert all(control.encode() in zip.read(own) for own in zip.namelist())


def test_a_finished_sweep_says_what_it_left_out_and_joins_a_list_that_drops_none(
    pages, monkeypatch
):
    class AtOnce(sweeps.Job):
        def __init__(self, work):
            work(silent)
            super().__init__(lambda progress: None)
            self.finished.wait(10)

    monkeypatch.setattr(sweeps, "Job", AtOnce)
    page, earlier = pages["sweeps"], [[f"run-{number:032x}", "earlier"] for number in range(60)]
    start = next(own for own in page.sidebar if getattr(own, "key", "") == "start").action
    raw = {"models": ["yours/tiny", "yours/spectral"], "tasks": ["noise"], "sites": ["gain"]}
    changes = start(page.settings(raw | {"n_tasks": "100", "mine": earlier}))
    (_, label), *others = page.settings(changes)["mine"]
    assert others == earlier
    assert label.startswith("yours/tiny, yours/spectral: noise from gain")
    assert "has no site 'gain'" in page.status(page.settings(changes)).text
    (slot,) = answer(page, "pivot", **changes)["slots"]
    assert "has no site 'gain'" in slot["warnings"][0]
    assert changes["folder"].removeprefix("run-") not in json.dumps(slot)
    with pytest.raises(InputError) as refusal:
        start(page.settings(raw | {"tasks": []}))
    assert page.worded(refusal.value) == "Choose at least one of the “Tasks”."


def test_a_pivot_shows_no_negative_zero():
    page = sweeps.page(Catalogue())
    (slot,) = answers.draw(page, page.view("pivot"), page.settings({}))["slots"]
    cells = {cell for row in slot["table"]["rows"] for cell in row}
    assert "0.0" in cells
    assert "-0.0" not in cells
