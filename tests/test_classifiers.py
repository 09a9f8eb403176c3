"""Every analysis on a classifier: a right result, or an error that names what it lacks."""

import numpy as np
import pandas as pd
import peers
import pytest
import torch
from conftest import Transformer
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, roc_auc_score
from torch import nn
from torch.distributions import Bernoulli, Categorical, Cauchy

import workbench
from probes.seeding import seeded
from workbench import TaskSet, interventions
from workbench.core.errors import InputError, MissingPart

X = np.random.default_rng(0).normal(size=(160, 2))
LABELS = np.digitize(X[:, 0], [-0.5, 0.5])
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.array(["p", "q", "r"])[LABELS]})
OWN = TaskSet.from_table(TABLE, n_context=24, n_query=4, n_tasks=40)
DRAWN = TaskSet(
    prior="table", n_tasks=40, n_context=24, n_query=4, n_inputs=2, n_classes=(3,), spacing="table"
)
TASK = X[:24], LABELS[:24], X[24:30]


class Classifier(Transformer):
    """Its labels must be integers, and it has room for four classes."""

    def __init__(self, wrap=lambda logits: Categorical(logits=logits), width=4):
        super().__init__()
        self.wrap = wrap
        with seeded(4):
            self.labels, self.head = nn.Embedding(4, 8), nn.Linear(8, width)

    def read(self, h):
        return self.wrap(self.head(h))

    def forward(self, x, y, x_query):
        labels = nn.functional.pad(self.labels(y), (0, 0, 0, x_query.shape[1]))
        stream = self.embed(torch.cat([x, x_query], 1)) + labels
        for block in self.blocks:
            stream = block(stream, src_mask=self.mask(y.shape[1], x_query.shape[1]))
        return self.read(stream[:, y.shape[1] :])


def attached(module, **options):
    return workbench.attach(module, head=Classifier.read, n_inputs=2, **options)


def as_it_is(logits):
    return logits


@pytest.mark.parametrize(
    ("wrap", "width", "n_classes"),
    [
        (lambda logits: Categorical(probs=logits.softmax(-1)), 4, None),
        (as_it_is, 4, 3),
        (lambda logits: Bernoulli(logits=logits[..., 0]), 1, None),
        (as_it_is, 1, 2),
    ],
)
def test_an_attached_classifier_gives_its_modules_probabilities(wrap, width, n_classes):
    module = Classifier(wrap, width).eval()
    model, x, x_query = attached(module, n_classes=n_classes), TASK[0], TASK[2]
    y = TASK[1].clip(max=1 if width == 1 else 2)
    module.wrap, inputs = as_it_is, [torch.tensor(part)[None].float() for part in (x, x_query)]
    logits = module(inputs[0], torch.tensor(y)[None], inputs[1])[0].detach()
    module.wrap = wrap
    expected = torch.cat([-logits, logits], 1).sigmoid() if width == 1 else logits[:, :3].softmax(1)
    assert_allclose(model.predict_proba(x, y, x_query), expected, atol=1e-5)
    with pytest.raises(MissingPart, match="predict_proba"):
        model.predict(x, y, x_query)
    with pytest.raises(InputError, match="5 classes"):
        model.predict_proba(x, 4 * (y > 0), x_query)


def test_what_is_no_prediction_of_classes_is_refused():
    refused = {
        "probabilities, not logits": (Classifier(lambda logits: logits.softmax(-1)), 3),
        r"Return \[batch, n_query, 3\]": (Classifier(lambda logits: logits.transpose(0, 1)), 3),
        r"Return \[batch, n_query, 5\]": (Classifier(as_it_is), 5),
        "2 or more": (Classifier(as_it_is), 1),
    }
    for reason, (module, n_classes) in refused.items():
        with pytest.raises(InputError, match=reason):
            attached(module, n_classes=n_classes)
    curve = X[:24, 0], X[:24, 1], X[24:30, 0]
    outputs = {
        "n_classes": lambda out: torch.stack([out.mean] * 3, -1),
        "NaN": lambda out: Cauchy(out.mean, 1),
    }
    for reason, change in outputs.items():
        model = workbench.attach(Transformer(), call=lambda net, *task, f=change: f(net(*task)))
        with pytest.raises(MissingPart, match=reason):
            model.predict(*curve)


def fitted_member(folder):
    from tabpfn import TabPFNClassifier

    fitted = TabPFNClassifier(model_path=peers.TRAINED_TABPFN, n_estimators=2, device="cpu")
    return workbench.attach(fitted.fit(X, LABELS), member=1)


def adapted(family, **settings):
    return lambda folder: workbench.load(peers.write(family, folder, n_classes=4, **settings))


MODELS = {
    "attached": lambda folder: attached(Classifier()),
    "dva-table": lambda folder: workbench.load("dva-table"),
    "tabicl": adapted("tabicl"),
    "tabpfn 2": adapted("tabpfn", version="v2"),
    "tabpfn 3.5": adapted("tabpfn", version="v3_5"),
    "member": fitted_member,
}


@pytest.fixture(
    scope="module",
    params=[pytest.param(k, marks=[pytest.mark.slow] * (k != "attached")) for k in MODELS],
)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, tmp_path_factory):
    return MODELS[kind](tmp_path_factory.mktemp("model"))


def held_out_log_loss(model, tasks):
    """By scikit-learn, from the model's plain passes."""
    batch = tasks.for_classifier().batch()
    with torch.no_grad():
        logits = model.logits(model(batch.x, batch.y, batch.x_query, n_classes=3))
    probabilities = logits.double().softmax(-1).reshape(-1, 3)
    return log_loss(batch.y_query.ravel(), probabilities, labels=[0, 1, 2])


def test_the_store_holds_the_pass_that_classifies(model):
    batch = OWN.for_classifier().batch()
    h = model.run_with_cache(batch.x, batch.y, batch.x_query, names_filter="h", n_classes=3)[1]["h"]
    found = workbench.collect(model, OWN, "h", "queries")
    assert_allclose(found["h"], h.flatten(2).flatten(0, 1), atol=1e-4)
    assert list(found.labels["kind"]) == ["pqr"[int(label)] for label in batch.y_query.ravel()]
    batch = DRAWN.batch(0, DRAWN.n_tasks)
    h = model.run_with_cache(batch.x, batch.y, batch.x, names_filter="h", n_classes=3)[1]["h"]
    assert_allclose(workbench.collect(model, DRAWN, "h")["h"], h.mean(1), atol=1e-4)


def test_probes_similarity_and_erasure(model):
    assert workbench.probe(model, OWN, controls=()).score.auc > 0.6
    assert "auc" in workbench.probe(model, DRAWN, targets=["y"], controls=()).table()
    for tasks in (OWN, DRAWN):
        cka = workbench.layer_similarity(model, tasks, controls=False).table()
        assert_allclose(cka["cka"] > 1 - 1e-6, cka["layer"] == cka["other_layer"])
    settings = {"n_tasks": 30, "targets": ["relevance_0"], "controls": False}
    moved = interventions.erasure_effect(model, DRAWN, **settings).table()["moved"]
    assert moved[0] == 0 < moved[1]


def test_the_lenses_end_at_the_models_own_log_loss(kind, model):
    if kind == "tabpfn 3.5":
        for lens in (interventions.layer_lens, interventions.tuned_lens):
            with pytest.raises(MissingPart, match="no output head"):
                lens(model, tasks=OWN)
        return
    table = interventions.layer_lens(model, tasks=OWN, controls=False)
    assert table["log_loss"].iloc[-1] == pytest.approx(held_out_log_loss(model, OWN), abs=1e-4)
    tuned = interventions.tuned_lens(model, tasks=OWN, controls=False).table()
    assert tuned.select_dtypes("number").notna().all(axis=None)


@pytest.mark.parametrize("metric", [None, "logit_diff", "log_loss"])
def test_patching_a_whole_stream_has_the_whole_effect(kind, model, metric):
    pairs = interventions.make_pairs(OWN, 6)
    effect = interventions.patch(model, pairs, "resid_post", -1, metric=metric)
    votes_with_the_labels = kind == "tabpfn 3.5"
    assert (effect.value == pytest.approx(1, abs=1e-3)) != votes_with_the_labels


def test_ablation_heads_and_rules(model):
    small = {"n_tasks": 4, "controls": False}
    for result in (
        interventions.ablate(model, OWN, heads=["L0H0"], **small),
        interventions.head_scores(model, OWN, **small),
        interventions.compare_rules(model, OWN, **small),
        interventions.layer_surgery(model, OWN, "skip", **small),
    ):
        values = result.table().select_dtypes("float")
        assert values.notna().any().all() and values.any(axis=None), result.table()


def test_a_circuit_of_every_edge_is_faithful(kind, model):
    pairs = interventions.make_pairs(OWN, 8)
    if kind == "tabpfn 3.5":
        with pytest.raises(MissingPart, match="a path outside its layers"):
            interventions.find_circuit(model, pairs, controls=False)
        return
    circuit = interventions.find_circuit(model, pairs, controls=False)
    assert circuit.at(circuit.n_edges).faithfulness.value == pytest.approx(1, abs=0.02)
    assert circuit.table()["effect"].any()


def test_an_autoencoder_is_scored_by_log_loss(model):
    settings = {"n_features": 4, "k": 2, "steps": 5, "controls": False}
    autoencoder = workbench.train_autoencoder(model, tasks=OWN, **settings)
    report = autoencoder.report()
    scored = report.tasks.take(slice(report.tasks.n_tasks // 2, None))
    assert report.loss_name == "log loss"
    assert report.loss == pytest.approx(held_out_log_loss(model, scored), abs=1e-4)
    feature = int(report.features["feature"][0])
    assert "true class's probability" in report.feature(feature).use
    example = autoencoder.example(feature, factor=0)
    expected = model.predict_proba(example.task.x, example.task.y, example.task.x_query).max(1)
    assert_allclose(example.before.mean, expected, atol=1e-5)
    assert (example.after.mean != example.before.mean).any() and example.plot().data


@pytest.mark.slow
def test_an_autoencoder_refuses_rows_of_more_classes_than_it_learnt():
    settings = {"n_features": 4, "k": 2, "steps": 2, "controls": False}
    autoencoder = workbench.train_autoencoder("dva-table", tasks=DRAWN, **settings)
    assert autoencoder.encode(*TASK).shape == (6, 4)
    with pytest.raises(InputError, match="other inputs or classes"):
        autoencoder.report(DRAWN.replace(n_classes=(4,)))


def test_probes_and_their_controls_take_missing_values():
    incomplete = DRAWN.replace(options={"incomplete_share": 1.0})
    assert np.isnan(incomplete.batch().x_query).any()
    result = workbench.probe("dva-table", incomplete, targets=["y"], controls=["raw x"])
    assert result.table()["auc"].notna().all()


@pytest.mark.slow
def test_tasks_of_the_other_kind_are_refused():
    with pytest.raises(MissingPart, match="no prediction of a number"):
        workbench.probe(attached(Classifier()), DRAWN.replace(n_classes=(0,)))
    with pytest.raises(MissingPart, match="no prediction of a number"):
        interventions.weight_lens(workbench.load(f"tabpfn:{peers.TRAINED_TABPFN}"))
    with pytest.raises(MissingPart, match="no classes"):
        workbench.collect(workbench.attach(Transformer()), DRAWN.replace(n_inputs=1), "h")


@pytest.mark.slow
def test_the_trained_tabpfn_beats_chance_and_its_twin():
    model = workbench.load(f"tabpfn:{peers.TRAINED_TABPFN}")
    fresh = DRAWN.replace(n_tasks=50, n_context=48, n_query=32, seed=99)
    batch = fresh.batch()
    shares = [(np.bincount(y.astype(int), minlength=3) + 1) / (len(y) + 3) for y in batch.y]
    chance = -np.log(np.take_along_axis(np.array(shares), batch.y_query.astype(int), 1)).mean()
    own, twin = (held_out_log_loss(network, fresh) for network in (model, model.untrained_twin()))
    assert own < 0.85 * min(chance, twin)


@pytest.mark.slow
def test_the_trained_tabpfn_classifies_a_real_table_through_its_estimator():
    from sklearn.datasets import load_iris
    from tabpfn import TabPFNClassifier

    table, species = load_iris(return_X_y=True, as_frame=True)
    fitted = TabPFNClassifier(model_path=peers.TRAINED_TABPFN, device="cpu", n_estimators=1)
    model = workbench.attach(fitted.fit(table[::2], species[::2]))
    task, aucs = model.task(table[1::2]), []
    for network in (model, model.untrained_twin()):
        by_label = network.predict_proba(*task)[:, np.argsort(model.classes)]
        aucs.append(roc_auc_score(species[1::2], by_label, multi_class="ovr"))
    assert aucs[0] > 0.9 > aucs[1]
