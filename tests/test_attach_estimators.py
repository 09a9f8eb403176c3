"""Other packages' classifiers, and the members of their estimators, beside those estimators."""

import pickle

import numpy as np
import pandas as pd
import peers
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import workbench
from workbench.core.errors import InputError, MissingPart

pytestmark = pytest.mark.slow
tabicl, tabpfn = pytest.importorskip("tabicl"), pytest.importorskip("tabpfn")

NETWORKS = ["tabicl", *peers.TABPFN]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(46, 3))
LABELS = np.digitize(X[:40, 0] + X[:40, 1], [-0.6, 0.6])
TABLE = pd.DataFrame(
    {
        "age": 50 + 10 * X[:, 0],
        "constant": 1.0,
        "town": RNG.choice(["Ayr", "Ely", "Rye"], 46),
        "income": np.where(RNG.random(46) < 0.1, np.nan, np.exp(10 + X[:, 1])),
        "debt": X[:, 2],
    }
)
OLD, NEW = TABLE[:40], TABLE[40:]
NAMES = np.array(["low", "mid", "<high>"])[LABELS]
PRICES = 300 + 40 * np.exp(X[:40, 0])


def checkpoint(network, folder, n_classes=4):
    if network == "tabicl":
        return peers.write("tabicl", folder, n_classes=n_classes)
    return peers.write("tabpfn", folder, version=network, n_classes=n_classes)


def estimator(name, kind="Classifier", **settings):
    family, _, path = name.partition(":")
    if family == "tabicl":
        make, own = getattr(tabicl, f"TabICL{kind}"), {"allow_auto_download": False}
    else:
        make, own = getattr(tabpfn, f"TabPFN{kind}"), {"inference_precision": torch.float32}
    return make(model_path=path, device="cpu", **{"n_estimators": 4} | own | settings)


def members(fitted):
    return [workbench.attach(fitted, member=i) for i in range(workbench.attach(fitted).n_members)]


def without_transforms(name):
    if name.startswith("tabicl"):
        return {"norm_methods": "none", "outlier_threshold": 100}
    off = {
        "PREPROCESS_TRANSFORMS": [tabpfn.preprocessing.PreprocessorConfig("none")],
        "FINGERPRINT_FEATURE": False,
        "FEATURE_SHIFT_METHOD": None,
        "CLASS_SHIFT_METHOD": None,
    }
    return {"inference_config": off}


@pytest.mark.parametrize("network", NETWORKS)
def test_an_adapter_classifies_as_its_package_does_with_missing_values(network, tmp_path):
    name = checkpoint(network, tmp_path)
    x = X.copy()
    x[[3, 42], [1, 0]] = np.nan
    plain = estimator(name, n_estimators=1, softmax_temperature=1, **without_transforms(name))
    theirs = plain.fit(x[:40], LABELS).predict_proba(x[40:])
    model = workbench.load(name)
    assert_allclose(model.predict_proba(x[:40], LABELS, x[40:]), theirs, atol=1e-5)
    assert np.ptp(theirs, axis=0).max() > 1e-4
    with pytest.raises(InputError, match="5 classes; this model takes 4"):
        model(x[:40], LABELS, x[40:], n_classes=5)
    with pytest.raises(InputError, match="numbers of two or more classes"):
        model.predict_proba(x[:40], LABELS + 0.5, x[40:])

    task = x[:40], LABELS, x[40:]
    out, cache = model.run_with_cache(*task, names_filter="h", n_classes=3)
    if network.startswith("v3"):
        with pytest.raises(MissingPart, match="no output head"):
            model.output_from(cache["h"], *task, 3)
    else:
        assert_allclose(model.output_from(cache["h"], *task, 3), out, atol=1e-5)


def test_tabpfn_2_keeps_each_classs_number_when_the_context_lacks_one(tmp_path):
    name = checkpoint("v2", tmp_path)
    model, gapped = workbench.load(name), 2 * (LABELS > 0)
    plain = estimator(name, n_estimators=1, softmax_temperature=1, **without_transforms(name))
    logits = model.logits(model(X[:40], gapped, X[40:]))[0]
    theirs = plain.fit(X[:40], gapped).predict_proba(X[40:])
    assert_allclose(logits[:, [0, 2]].softmax(-1), theirs, atol=1e-5)

    last = model.hook_at("resid_post", -1)
    donor, cache = model.run_with_cache(X[:40], gapped, X[40:], names_filter=last)
    with model.hooks([(last, lambda stream, hook: cache[last])]):
        patched = model(X[:40], LABELS, X[40:])
    assert_allclose(model.in_units_of(LABELS, donor, X[:40], gapped, X[40:]), patched, atol=1e-5)


def test_a_pfns_classifier_gives_its_packages_logits(tmp_path):
    """Its weights are random: the package's trainer fails on its own cross entropy."""
    from pfns.model.criterions import CrossEntropyConfig
    from pfns.model.transformer_config import TransformerConfig

    config = TransformerConfig(CrossEntropyConfig(3), emsize=16, nhid=16, nlayers=2, nhead=2)
    network, name = config.create_model().eval(), f"pfns:{tmp_path / 'classifier.pt'}"
    weights = peers.stirred_weights(network)
    saved = {"config": {"model": config.to_dict()}, "model_state_dict": weights}
    torch.save(saved, tmp_path / "classifier.pt")
    task = X[:40], LABELS, X[40:]
    theirs = network(*(torch.tensor(part).float()[None] for part in task))[0].detach()
    assert_allclose(workbench.load(name).predict_proba(*task), theirs.softmax(-1), atol=1e-5)


@pytest.mark.parametrize(
    ("network", "settings"),
    [(network, {}) for network in NETWORKS]
    + [("v2_5", {"fit_mode": "low_memory"}), ("tabicl", {"kv_cache": True})],
)
def test_the_members_combine_to_the_estimators_probabilities(network, settings, tmp_path):
    fitted = estimator(checkpoint(network, tmp_path), **settings).fit(OLD, NAMES)
    theirs, logits, orders = fitted.predict_proba(NEW), [], set()
    for model in members(fitted):
        x, y, x_query = model.task(NEW)
        assert list(model.classes[y.astype(int)]) == list(NAMES)
        own = pd.DataFrame(model.logits(model(x, y, x_query))[0], columns=model.classes)
        logits.append(own[fitted.classes_].to_numpy() / 0.9)  # both packages' temperature
        orders.add(tuple(model.classes))
    if network == "tabicl":
        assert_allclose(softmax(np.mean(logits, 0), -1), theirs, atol=1e-5)
    else:
        assert_allclose(softmax(logits, -1).mean(0), theirs, atol=1e-5)
    assert len(orders) > 1 and model.estimator is fitted
    with pytest.raises(MissingPart, match="predict_proba"):
        model.predict(x, y, x_query)


@pytest.mark.parametrize("network", ["tabicl", "v2_5", "v3_5"])
def test_a_regressors_members_give_its_mean_in_the_users_units(network, tmp_path):
    name = checkpoint(network, tmp_path, n_classes=0)
    for model in members(estimator(name, "Regressor", n_estimators=2).fit(OLD, PRICES)):
        assert_allclose(model.as_target(model.task(NEW)[1]), PRICES, rtol=1e-4)
        assert model.classes is None and not model.classifies
    plain = {
        "softmax_temperature": 1,
        "inference_config": {"REGRESSION_Y_PREPROCESS_TRANSFORMS": (None,)},
    }
    fitted = estimator(name, "Regressor", **({} if network == "tabicl" else plain)).fit(OLD, PRICES)
    means = [model.as_target(model.predict(*model.task(NEW)).mean) for model in members(fitted)]
    assert_allclose(np.mean(means, 0), fitted.predict(NEW), rtol=1e-4)
    model = workbench.attach(fitted)
    x, _, x_query = model.task(NEW)
    assert_allclose(model.predict(x, PRICES, x_query).mean, means[0], rtol=1e-4)


@pytest.mark.parametrize("network", ["tabicl", "v2", "v2_5", "v3"])
def test_columns_names_the_inputs_and_cells_that_each_column_moves(network, tmp_path):
    model = workbench.attach(estimator(checkpoint(network, tmp_path)).fit(OLD, NAMES), member=1)
    columns, first = model.columns(), model.hook_at("resid_pre", 0)

    def seen(rows):
        task = model.task(rows)
        return task[2], model.run_with_cache(*task, names_filter=first)[1][first][0, -len(rows) :]

    inputs, stream = seen(NEW)
    for name in ("age", "town", "income", "debt"):
        other_inputs, other_stream = seen(NEW.assign(**{name: OLD[name][:6].to_numpy()}))
        own = columns[columns["column"] == name]
        moved = ~np.isclose(inputs, other_inputs, equal_nan=True).all(0)
        assert list(own["input"]) == list(np.flatnonzero(moved))
        if stream.ndim == 3:
            assert set(own["cell"]) == set(np.flatnonzero((stream != other_stream).any(2).any(0)))
        else:
            assert own["cell"].isna().all()
    assert set(columns["input"]) == set(range(inputs.shape[1]))
    assert (columns.groupby("input").size() == 1).sum() >= 4


def test_the_parts_of_a_date_belong_to_its_column(tmp_path):
    table = TABLE[["age", "debt"]].copy()
    table.insert(0, "day", pd.Timestamp("2020-01-01") + pd.to_timedelta(9 * np.arange(46), "D"))
    name = checkpoint("v2_5", tmp_path)
    settings = without_transforms(name)
    settings["inference_config"]["TRANSFORM_DATES"] = True
    columns = workbench.attach(estimator(name, **settings).fit(table[:40], NAMES)).columns()
    assert list(columns["column"][:2]) == ["age", "debt"] and set(columns["column"][2:]) == {"day"}


@pytest.mark.parametrize("network", ["tabicl", "v2_5"])
def test_the_users_estimator_is_left_as_it_was(network, tmp_path):
    fitted = estimator(checkpoint(network, tmp_path)).fit(X[:40], LABELS)
    expected = fitted.predict_proba(X[40:])
    own = fitted.model_ if network == "tabicl" else fitted.models_[0]
    before = pickle.dumps([(w.tolist(), w.requires_grad) for w in own.parameters()])
    model = workbench.attach(fitted)
    task = model.task(X[40:])
    cache = model.run_with_cache(*task, incl_bwd=True, metric=lambda out: out[:, :, 0])[1]
    assert cache[model.hook_at("pattern", 0) + "_grad"].any()
    assert set(model.columns()["column"]) == {"x0", "x1", "x2"}
    assert not np.allclose(model.untrained_twin().predict_proba(*task), model.predict_proba(*task))
    assert pickle.dumps([(w.tolist(), w.requires_grad) for w in own.parameters()]) == before
    assert np.array_equal(fitted.predict_proba(X[40:]), expected)
    fitted.fit(X[:20], LABELS[:20] > 0)
    assert np.array_equal(model.task(X[40:])[0], task[0]) and len(model.classes) == 3
    with pytest.raises(InputError, match="does not take these rows"):
        model.task(X[40:, :2])


def test_an_estimator_whose_member_is_not_one_pass_over_the_table_is_refused(tmp_path):
    name, small = checkpoint("v2_5", tmp_path), checkpoint("tabicl", tmp_path, n_classes=2)
    refused = {
        "subsample": estimator(name, inference_config={"SUBSAMPLE_SAMPLES": 20}),
        "does not keep its table": estimator(name, fit_mode="fit_with_cache"),
        "3 class": estimator(small),
        "not LogisticRegression": LogisticRegression(),
    }
    for reason, one in refused.items():
        with pytest.raises(InputError, match=reason):
            workbench.attach(one.fit(X[:40], LABELS))
    with pytest.raises(InputError, match="Fit this"):
        workbench.attach(estimator(name))
    fitted = estimator(name).fit(X[:40], LABELS)
    for reason, options in {"0 to 3": {"member": 4}, "takes only": {"layers": "blocks"}}.items():
        with pytest.raises(InputError, match=reason):
            workbench.attach(fitted, **options)
