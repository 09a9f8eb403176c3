"""The views of a model: each sentence and file agrees with its figure, and each control works."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import peers
import pytest
from conftest import Transformer, stirred, tiny_model
from hypothesis import example, given, settings
from hypothesis import strategies as st

import workbench
from workbench import InputError, interventions
from workbench.dashboard.answers import CSV, draw, file_of
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Slider
from workbench.dashboard.page import Click
from workbench.dashboard.pages import (
    attention,
    decode,
    explore,
    explore_plots,
    explore_views,
    features,
    geometry,
    intervene,
)
from workbench.interventions import plots
from workbench.interventions.metrics import NUMBER_METRICS
from workbench.models.checkpoints import save_model, shipped

SIGNAL = ("n_context", "noise", "index", "f1", "phase", "f2", "a2", "f3", "a3")
EQUALISER = ("factor", "centre", "width", "move", "tone1", "tone2")


def pages_of(catalogue):
    modules = attention, decode, explore, features, geometry, intervene
    return SimpleNamespace(**{own.page(catalogue).id(): own.page(catalogue) for own in modules})


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_model(stirred(tiny_model()), folder / "tiny")
    return pages_of(Catalogue(folder))


def shown_by(page, key, **raw):
    view = page.view(key)
    return view.run(page.arguments(view, raw)[0])


def said(shown):
    return " ".join(shown.notes)


def traces(shown):
    return {trace["name"]: trace for trace in shown.content.sketch["data"]}


def offered(page, key, **raw):
    options = page.controls[key].props(page.settings(raw))["data"]
    return [option["value"] for option in options if not option["disabled"]]


def anywhere_on(page, keys):
    """Values of these sliders, from one end to the other."""

    def stops(slider: Slider):
        steps = st.integers(0, round((slider.high - slider.low) / slider.step))
        return steps.map(lambda step: round(slider.low + step * slider.step, 2))

    return st.fixed_dictionaries({key: stops(page.controls[key]) for key in keys})


# Sentences


def assert_describes_the_forecast(shown):
    drawn = traces(shown)
    ahead = drawn["edited"]["x"] > 1
    x, curves = drawn["edited"]["x"][ahead], [drawn[n]["y"][ahead] for n in ("as it is", "edited")]
    reach = [float(own) for own in re.findall(r"±([\d.]+\d)", said(shown))]
    assert reach == pytest.approx([np.abs(curve).max() for curve in curves], abs=0.006)
    quoted = re.findall(r"([\d.]+) Hz(?: \(.*?\))?, ([\d.]+) → ([\d.]+\d)", said(shown))
    tones, *amplitudes = np.array(quoted, float).reshape(-1, 3).T
    for curve, own in zip(curves, amplitudes, strict=True):
        assert own.max(initial=0) <= np.abs(curve).max() + 0.06
        if len(tones):  # with the best phases, tones of these amplitudes are the curve
            waves = np.exp(2j * np.pi * np.outer(x, tones))
            parts = np.linalg.lstsq(np.hstack([waves.real, -waves.imag]), curve)[0].reshape(2, -1)
            rebuilt = (waves @ (own * np.exp(1j * np.arctan2(parts[1], parts[0])))).real
            assert np.std(rebuilt - curve) < 0.2 * max(np.abs(curve).max(), 1)


@settings(max_examples=10)
@given(data=st.data())
def test_the_equalisers_sentence_and_band_hold_over_its_sliders(pages, data):
    raw = data.draw(anywhere_on(pages.intervene, EQUALISER))
    assert_describes_the_forecast(shown_by(pages.intervene, "forecast", **raw))
    for name, trace in traces(shown_by(pages.intervene, "kernel", **raw)).items():
        assert "band" not in name or -1e-9 <= trace["x"].min() < trace["x"].max() <= 7 + 1e-9


def test_the_equaliser_quotes_amplitudes_only_of_tones_that_it_draws(pages):
    def forecast(**raw):
        shown = shown_by(pages.intervene, "forecast", **raw)
        assert_describes_the_forecast(shown)
        return said(shown)

    assert re.search(r"2.6 Hz, 1\.0\d → 0\.0", forecast())
    assert "8.45" not in forecast(factor=1, centre=0.5, move=1.5, tone2=0.5)
    assert "amplitudes" not in forecast(tone1=2.5)
    moved = forecast(factor=1, move=1)
    assert "3.6 Hz (where 2.6 Hz went)" in moved and "A moved band" in moved


@settings(max_examples=8)
@given(data=st.data())
def test_explores_sentences_hold_over_its_sliders(pages, data):
    raw = data.draw(anywhere_on(pages.explore, (*SIGNAL, "query")))
    shown = shown_by(pages.explore, "stream", **raw)
    drawn = traces(shown)["relative gain"]
    total = drawn["z"].sum(0)
    for peak in re.findall(r"peaks at ([\d.]+) Hz", said(shown)):
        assert total[np.abs(drawn["x"] - float(peak)).argmin()] == total.max()
        assert total.max() > max(total[0], total[-1], 2 * np.median(total))

    shown = shown_by(pages.explore, "weights", **raw, model="yours/tiny")
    own, exact = (traces(shown)[name]["y"] for name in ("PFN", "exact GP"))
    cosine = own @ exact / np.linalg.norm(own) / np.linalg.norm(exact)
    assert float(re.search(r"cosine is (-?[\d.]+)", said(shown))[1]) == pytest.approx(
        cosine, abs=0.006
    )
    assert "-0.00" not in said(shown)


@pytest.mark.parametrize("n_context", [20, 40, 100])
def test_the_gains_peak_is_the_tone_and_never_the_slowest_row(pages, n_context):
    peak = re.search(r"([\d.]+) Hz", said(shown_by(pages.explore, "stream", n_context=n_context)))
    assert float(peak[1]) == pytest.approx(1.3, abs=0.11)


def test_gains_without_a_peak_get_no_sentence(tmp_path):
    save_model(tiny_model("spectral"), tmp_path / "untrained")
    page = explore.page(Catalogue(tmp_path))
    assert not shown_by(page, "stream", model="yours/untrained").notes


@pytest.mark.parametrize(("signal", "kernel"), [("sinusoids", "the true"), ("nile", "the decoded")])
def test_only_the_gps_note_says_which_kernel_it_is_given(pages, signal, kernel):
    assert f"given {kernel}" in said(shown_by(pages.explore, "gp", signal=signal))
    assert "true" not in pages.explore.view("gp").caption


def test_a_weak_probe_gives_no_reading(pages, monkeypatch):
    few = explore_views._READING_TASKS.replace(n_tasks=60, n_context=24)
    monkeypatch.setattr(explore_views, "_READING_TASKS", few)
    shown = shown_by(pages.explore, "reading", model="yours/tiny", f1=1, f2=3, a2=1)
    assert "too weak" in said(shown) and "probe" not in traces(shown)
    assert traces(shown)["true mean"]["x"][0] == pytest.approx(2, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["dva", "dva-spectral"])
def test_a_probes_reading_follows_the_tone(pages, model):
    tones, readings = np.arange(0.5, 5.1, 0.5), []
    for tone in tones:
        shown = shown_by(pages.explore, "reading", model=model, f1=tone, a2=0)
        readings.append(traces(shown)["probe"]["x"][0])
        assert f"reads {readings[-1]:.2f} Hz. The true mean is {tone:.2f} Hz" in said(shown)
    assert np.abs(readings - tones).mean() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("model", "is_quoted"), [("dva", True), ("dva-spectral", False)])
@settings(max_examples=10)
@given(data=st.data())
def test_steerings_sentence_holds_over_its_sliders(pages, model, is_quoted, data):
    raw = data.draw(anywhere_on(pages.intervene, ("frequency", "steer")))
    shown = shown_by(pages.intervene, "steered", model=model, **raw)
    assert ("probe reads" in said(shown)) == is_quoted
    edited = traces(shown)["edited"]
    inside = edited["y"][edited["x"] <= 1]
    for hertz in re.findall(r"it oscillates at ([\d.]+) Hz", said(shown)):
        n_crossings = np.count_nonzero(np.diff(inside > inside.mean()))
        assert n_crossings == pytest.approx(4 * float(hertz), abs=2)


@pytest.mark.parametrize("name", shipped("autoencoder"))
def test_a_features_sentence_names_the_best_of_its_tuning_curves(name):
    report = workbench.load_autoencoder(name).report()
    best = report.tuning.groupby("feature")["match"].max()
    rivalled = best - report.features.set_index("feature")["match"]
    for index in {*rivalled.nlargest(8).index, *best.nlargest(4).index, *best.nsmallest(4).index}:
        feature = report.feature(index)
        quoted = re.findall(r"R² = (-?\d\.\d\d)", feature.meaning)
        if feature.table()["match"].max() < 0.05:
            assert not quoted
        else:
            assert quoted[0] == f"{feature.table()['match'].max():.2f}"


def test_the_alignment_is_that_of_the_drawn_matrices(pages):
    shown = shown_by(pages.decode, "matrices", n_context=12, seed=3)
    true, decoded = (np.ravel(trace.z) for trace in shown.content.data)
    cosine = true @ decoded / np.linalg.norm(true) / np.linalg.norm(decoded)
    assert float(re.search(r"\d\.\d+", said(shown))[0]) == pytest.approx(cosine, abs=1e-3)


# Files


@pytest.mark.parametrize(("key", "column"), [("sites", "standardised"), ("site", "weight")])
def test_a_maps_csv_holds_the_drawn_numbers(pages, key, column):
    shown = shown_by(pages.explore, key, model="yours/tiny")
    drawn = np.concatenate([trace["z"].ravel() for trace in traces(shown).values()])
    np.testing.assert_allclose(np.sort(shown.table()[column]), np.sort(drawn), atol=1e-5)


def test_a_csvs_columns_are_named_as_the_axes(pages):
    table = shown_by(pages.explore, "site", site="gain").table()
    assert list(table) == ["frequency", "head", "activation"]


def test_features_files_name_the_autoencoder_and_the_feature(pages):
    page = pages.features
    chosen = page.settings({"autoencoder": "dva", "feature": "80"})
    for key in ("map", "tuning", "effects", "matches"):
        of = "dva" if key == "matches" else "dva_feature_80"
        assert file_of(page, page.view(key), CSV, chosen)[0] == f"features-{key}-{of}.csv"


def test_geometrys_csvs_hold_its_scores(pages):
    shown = shown_by(pages.geometry, "embeddings", model="yours/tiny", n_tasks="100")
    scores = shown.table().groupby("site", sort=False)["rho"].first()
    titles = [own["text"] for own in shown.content.sketch["layout"]["annotations"]]
    assert titles == [f"{site}: ρ = {rho:z.2f}" for site, rho in scores.items()]
    shown = shown_by(pages.geometry, "phase", model="yours/tiny")
    ratio = shown.table()["variance_ratio"].iloc[-1]
    assert shown.content.data[-1].name.endswith(f"variance {ratio:.2g}")


# Clicks


def points(page, **raw):
    context = traces(shown_by(page, "gp", **raw))["context"]
    return list(zip(context["x"].tolist(), context["y"].tolist(), strict=True))


def clicked(page, raw, point, trace="context"):
    return raw | page.view("pfn").on_click(Click(*point, trace), page.settings(raw))


@pytest.mark.parametrize("spacing", ["random", "even"])
def test_clicked_points_outlast_a_move_of_points_and_remove_no_other(pages, spacing):
    page, raw = pages.explore, {"spacing": spacing}
    assert not page.controls["n_context"].resets
    removed = points(page, **raw)[7]
    raw = clicked(page, clicked(page, raw, removed), (0.123, 2.0), "relative density")
    for n in (12, 40, 41, 256):
        unclicked = {x for x, _ in points(page, spacing=spacing, n_context=n)}
        left = {x for x, _ in points(page, **raw, n_context=n)}
        assert left == (unclicked | {0.123}) - {removed[0]}


@given(place=st.integers(0, 13))
@example(place=13)  # one of two at the same x
@settings(max_examples=4)
def test_a_second_click_on_a_point_that_is_gone_removes_no_other(pages, place):
    page, raw = pages.explore, {"n_context": 12, "edits": "1.3:-1_1.3:1"}
    point = points(page, **raw)[place]
    once = clicked(page, raw, point)
    assert clicked(page, once, point) == once
    assert set(points(page, **raw)) - set(points(page, **once)) == {point}


def test_the_last_three_points_are_not_offered_and_a_click_on_one_loses_nothing(pages):
    page, raw = pages.explore, {"n_context": 12, "edits": "_".join(["0"] * 20)}
    shown = shown_by(page, "gp", **raw)
    assert "remove" not in traces(shown)["context"]["hovertemplate"]
    with pytest.raises(InputError, match="last 3 points stay"):
        clicked(page, raw, points(page, **raw)[0])


# Controls


def test_a_band_cannot_move_below_zero(pages):
    chosen = pages.intervene.settings({"centre": 0.8, "width": 1, "move": -2, "factor": 1})
    assert chosen["move"] == -0.3
    assert pages.intervene.settings({"centre": 0.5, "width": 3})["width"] == 1
    x = np.linspace(-1, 1, 12)
    stream = interventions.read_stream(tiny_model("spectral"), x, np.sin(x))
    with pytest.raises(InputError, match="below 0 Hz"):
        stream.move(0.3, 4, by=-0.35)


def states_of_every_option(page, view, keys, **raw):
    """Whether the card is drawn, for each option on offer."""
    return {
        (key, option): draw(page, page.view(view), page.settings(raw | {key: option}))["state"]
        for key in keys
        for option in offered(page, key, **raw)
    }


def test_every_kind_of_pair_and_metric_on_offer_is_patched(pages):
    raw = {"model": "yours/tiny", "site": "h", "controls": False, "against": "gp"}
    states = states_of_every_option(pages.intervene, "patching", ("vary", "metric"), **raw)
    assert set(states.values()) == {"ready"}, states
    assert {"period", "shape"} < set(offered(pages.intervene, "vary"))
    assert offered(pages.intervene, "metric") == ["usual", *NUMBER_METRICS]
    assert "nll" not in offered(pages.intervene, "metric", vary="unrelated")


def test_a_model_without_a_deviation_is_offered_no_metric_of_one():
    class MeanAlone(Transformer):
        def read(self, h):
            return super().read(h).mean

    workbench.register_model("plain", lambda: workbench.attach(MeanAlone()))
    assert offered(intervene.page(Catalogue()), "metric", model="plain") == ["usual", "mean"]


@pytest.mark.slow
@pytest.mark.parametrize("family", peers.FAMILIES)
def test_every_site_on_offer_for_an_adapted_model_is_drawn(family, tmp_path):
    model = peers.write(family, tmp_path)
    pages = pages_of(Catalogue(Path(model)))
    raw = {"model": model, "controls": False}
    states = states_of_every_option(pages.intervene, "patching", ("site", "metric", "vary"), **raw)
    for layer in offered(pages.explore, "layer", **raw):
        found = states_of_every_option(pages.explore, "site", ["site"], **raw, layer=layer)
        states |= {(layer, *key): state for key, state in found.items()}
    assert not {key: state for key, state in states.items() if state != "ready"}
    if family == "chronos":
        assert ("3", "site", "self_attn_out") in states
        shown = shown_by(pages.attention, "live", model=model, other="dva")
        assert set(shown.table()["model"]) == {"dva"} and "only forecasts" in said(shown)


# Figures


@pytest.mark.parametrize("head", [[None] * 2, [0, 1]])
def test_a_wild_twin_sets_no_scale(head):
    columns = {"effect": [0.1, 0.4], "low": 0.0, "high": 0.5, "twin": [-90.0, 70.0]}
    drawn = plots.patching_figure(pd.DataFrame({"layer": [0, 1], "head": head, **columns}))
    reach = drawn.layout.yaxis.range or [drawn.data[0].zmin, drawn.data[0].zmax]
    assert np.abs(reach).max() < 1.1


def test_heads_are_labelled_sparsely_enough_for_a_phone():
    table = pd.DataFrame({"layer": 0, "head": range(16), "effect": 0.1})
    assert plots.patching_figure(table).layout.xaxis.dtick == 2
    assert plots.patching_figure(table.assign(twin=0.0)).layout.xaxis2.dtick == 4
    heads = explore_plots.architecture_figure(8, 16, "h", 0, 0, "h", "").sketch["data"][-1]
    assert np.unique(heads["y"], return_counts=True)[1].tolist() == [8, 8]
