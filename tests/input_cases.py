"""Each public function that takes arrays, with one clean input and how its answer should move."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from conftest import Transformer, stirred, tiny_model

import probes
import workbench
from probes.seeding import seeded
from workbench import interventions
from workbench.kernels.damped import DampedMixture
from workbench.kernels.decoded import DecodedKernel


def same(answer, shift, scale):
    return answer


def location(answer, shift, scale):
    return (answer - shift) / scale


def size(answer, shift, scale):
    return answer / scale


def mean_and_std(answer, shift, scale):
    return np.stack([answer[0] - shift, answer[1]]) / scale


@dataclass(frozen=True)
class Case:
    call: Callable
    """Takes the `inputs` by name, and returns an array or something with `.warnings`."""
    inputs: dict[str, np.ndarray]
    moves: dict[str, Callable] = field(default_factory=dict)
    """For inputs that may be shifted and rescaled together: what undoes that in the answer."""
    tolerance: float = 1e-4
    """As a share of the clean answer's size."""
    also: tuple[str, ...] = ()
    """Other public names that the call goes through."""


# Whole numbers up to 255 survive every dtype, and their squares and differences overflow a byte.
rng = np.random.default_rng(0)
DAYS, AHEAD = np.arange(48.0), np.array([20.0, 50, 53])
WAVES = np.rint(120 + 80 * np.sin(DAYS * [[0.6], [0.35], [0.5]]) + rng.normal(0, 6, (3, 48)))
X, X_QUERY = np.linspace(-1, 1, 48), np.array([-1.0, 0, 1])
H = rng.integers(0, 200, (40, 4)).astype(float)
LABEL = np.rint(H[:, 0] / 2 + H[:, 1] / 4 + rng.uniform(0, 20, 40))
CUBE = rng.integers(0, 200, (40, 5, 4)).astype(float)
KERNEL = DecodedKernel((DampedMixture([3000], [0.1], [0.002], [0]),), 6.0, "discover")
SERIES = {"x": DAYS, "y": WAVES[0]}
TASK = {"x": X, "y": WAVES[0], "x_query": X_QUERY}
PAIRS = {"x": np.tile(X[::4], (10, 1)), "base": CUBE[:30, :, 0].ravel()[:120].reshape(10, 12)}
PAIRS["donor"] = CUBE[:30, :, 1].ravel()[:120].reshape(10, 12)
PROBED = {"features": H, "labels": LABEL}
BLIND_TO_BOTH = {"features": same, "labels": same}


@cache
def ours():
    return stirred(tiny_model())


@cache
def attached():
    with seeded(0):
        return workbench.attach(Transformer())


@cache
def decoder():
    return workbench.load_decoder("density-fast")


@cache
def autoencoder():
    return workbench.load_autoencoder("dva")


@cache
def discovered():
    return workbench.discover(DAYS, WAVES[0])


def moments(prediction):
    return np.stack([prediction.mean, prediction.std])


def rms(kernel):
    return np.array([kernel.total_variance**0.5, kernel.noise_std])


@dataclass
class Warned:
    answer: np.ndarray
    warnings: list[str]


def discover(x, y, **options):
    found = workbench.discover(x, y, **options)
    cycles = np.ptp(found.x) / found.periods[0].period
    return Warned(np.array([cycles, found.noise_std / found.y.std()]), found.warnings)


@cache
def tiny_table():
    return tiny_model("table", n_inputs=4)


def regress(x, y, x_query):
    fitted = workbench.SpectralRegressor(decoder="density-fast").fit(x, y)
    return np.stack(fitted.predict(x_query, return_std=True))


def nll(x, y, x_query, y_query):
    return ours().nll(ours()(x, y, x_query), y, y_query).numpy()


def on_pairs(analysis):
    def call(x, base, donor, **others):
        pairs = interventions.Pairs(x, base, donor, {"f": others.pop("label", LABEL[:10])})
        answer = analysis(ours(), pairs, **others)
        return answer.select_dtypes("float").to_numpy() if hasattr(answer, "iloc") else answer

    return call


def edit(make):
    def call(pooled, concept):
        _, hook = make("h", pooled, concept)
        return hook(torch.tensor(H), None).numpy() - H

    return call


def fit_and_predict(probe):
    def call(X, y, X_val, y_val, X_new):
        return probe.fit(X, y, X_val, y_val).predict(X_new)

    features = CUBE if isinstance(probe, probes.AttentionProbe) else H
    inputs = {"X": features[:30], "y": LABEL[:30], "X_val": features[30:], "y_val": LABEL[30:]}
    moves = {"X X_val X_new": same, "y y_val": location}
    return Case(call, inputs | {"X_new": features[:5]}, moves)


def drawn_from(f):
    workbench.register_prior("given")(lambda rng, x: workbench.Signal({"a": 1}, lambda t: f))
    return workbench.TaskSet(prior="given", n_context=len(DAYS)).batch(0, 1).y


def projector(basis):
    return basis @ basis.T


CASES = {
    "decode": Case(
        lambda x, y: rms(workbench.decode(x, y, decoder=decoder())),
        SERIES,
        {"x": same, "y": size},
    ),
    "decode_many": Case(
        lambda x, y: np.stack([rms(k) for k in workbench.decode_many(x, y, decoder=decoder())]),
        SERIES | {"y": WAVES},
        {"x": same, "y": size},
    ),
    "SpectralRegressor": Case(
        regress,
        {"x": DAYS[:, None], "y": WAVES[0], "x_query": AHEAD[:, None]},
        {"x x_query": same, "y": mean_and_std},
    ),
    # A gap in a table's x is ordinary input, which test_table_model.py covers.
    "TableRegressor": Case(
        lambda y: np.stack(workbench.TableRegressor(tiny_table()).fit(H, y).predict(H, True)),
        {"y": LABEL},
        {"y": mean_and_std},
    ),
    "TableClassifier": Case(
        lambda y: workbench.TableClassifier(tiny_table()).fit(H, y).predict_proba(H),
        {"y": LABEL // 60},
    ),
    "explain": Case(
        lambda y: (
            interventions.explain(tiny_table(), H, y, H[:1], n_background=1)
            .table()["contribution"]
            .to_numpy()
        ),
        {"y": LABEL},
        {"y": size},
    ),
    "discover": Case(discover, SERIES, {"x": same, "y": same}, 1e-3),
    "discover with errors": Case(
        lambda error: discover(DAYS, WAVES[0], error=error), {"error": 3 + DAYS % 3}
    ),
    "Discovery.predict": Case(lambda x_new: moments(discovered().predict(x_new)), {"x_new": AHEAD}),
    "DecodedKernel": Case(KERNEL, {"x1": DAYS, "x2": AHEAD}),
    "DecodedKernel.predict": Case(
        lambda x, y, x_query: moments(KERNEL.predict(x, y, x_query)), SERIES | {"x_query": AHEAD}
    ),
    "Prediction.nll": Case(KERNEL.predict(DAYS, WAVES[0], AHEAD).nll, {"y": WAVES[0, :3]}),
    "model.predict": Case(
        lambda **task: moments(ours().predict(**task)), TASK, {"x x_query": same, "y": mean_and_std}
    ),
    "model.predict, rescaled": Case(
        lambda **task: moments(ours().predict(**task, rescale=True)),
        SERIES | {"x_query": AHEAD},
        {"x x_query": same},
    ),
    "model.run_with_cache": Case(
        lambda **task: ours().run_with_cache(*task.values())[1]["h"].numpy(), TASK, {"y": same}
    ),
    "model.nll": Case(nll, TASK | {"y_query": WAVES[0, :3]}),
    "attach": Case(lambda **task: moments(attached().predict(**task)), TASK),
    "Signal": Case(drawn_from, {"f": WAVES[0]}, {"f": location}, also=("register_prior",)),
    "patch": Case(
        on_pairs(lambda *given: interventions.patch(*given, "z", 0, 1).value),
        PAIRS,
        {"base donor": same},
        also=("Pairs",),
    ),
    "patching_map": Case(on_pairs(interventions.patching_map), PAIRS, {"base donor": same}),
    "attribution_map": Case(on_pairs(interventions.attribution_map), PAIRS, {"base donor": same}),
    "ablation_map": Case(on_pairs(interventions.ablation_map), PAIRS),
    "patch_path": Case(  # the analyses of circuits all take their arrays through Pairs
        on_pairs(
            lambda *given: interventions.patch_path(*given, ["M0", "M1"], controls=False).value
        ),
        PAIRS,
        {"base donor": same},
        also=("carried", "direct_attribution", "edge_attribution", "find_circuit"),
    ),
    "patch_subspace": Case(
        on_pairs(lambda *given, directions: interventions.patch_subspace(*given, directions).value),
        PAIRS | {"directions": H[:16, :2]},
        {"base donor": same},
    ),
    "find_directions": Case(
        on_pairs(lambda *given: projector(interventions.find_directions(*given, "probe", 2))),
        PAIRS | {"label": LABEL[:10]},
        {"label": same},
    ),
    "subspace_curve": Case(
        on_pairs(
            lambda model, pairs: interventions.subspace_curve(
                model, pairs, pairs, counts=[2], methods=["principal"]
            )
        ),
        PAIRS | {"label": LABEL[:10]},
        {"label": same},
    ),
    "effective_weights": Case(
        lambda **task: interventions.effective_weights(ours(), **task, controls=False).weights,
        TASK,
        {"x x_query": same, "y": same},
    ),
    "read_stream": Case(
        lambda x, y: interventions.read_stream("dva-spectral", x, y).mute(1, 2).rows.numpy(),
        {"x": X, "y": WAVES[0]},
        {"y": same},
        tolerance=1e-3,
    ),
    "erasure": Case(
        edit(interventions.erasure), {"pooled": H, "concept": LABEL}, {"concept": same}
    ),
    "steering": Case(
        edit(lambda *given: interventions.steering(*given, 10.0)),
        {"pooled": H, "concept": LABEL},
        {"pooled": size},
    ),
    "RidgeProbe": fit_and_predict(probes.RidgeProbe()),
    "MLPProbe": fit_and_predict(probes.MLPProbe(hidden=(8,), max_epochs=2)),
    "AttentionProbe": fit_and_predict(probes.AttentionProbe(hidden=(), max_epochs=2)),
    "SparseAutoencoder": Case(
        lambda X: probes.SparseAutoencoder(6, 2, steps=3).fit(X).transform(X), {"X": H}, {"X": size}
    ),
    "Autoencoder.encode": Case(
        lambda **task: autoencoder().encode(**task),
        TASK,
        {"y": same},
        also=("load_autoencoder",),
    ),
    "evaluate": Case(lambda **given: probes.evaluate(**given).per_target, PROBED, BLIND_TO_BOTH),
    "transfer": Case(
        lambda features, labels: probes.transfer([features] * 2, labels)[0][1].per_target,
        PROBED,
        BLIND_TO_BOTH,
    ),
    "evaluate_with_controls": Case(
        lambda control, **given: np.array(
            [s.r2 for s in probes.evaluate_with_controls(**given, controls={"c": control}).values()]
        ),
        PROBED | {"control": H[:, 1:]},
        BLIND_TO_BOTH | {"control": same},
    ),
    "data_efficiency": Case(
        lambda **given: probes.data_efficiency(**given, sizes=[26])[26].r2, PROBED, BLIND_TO_BOTH
    ),
    "split_tasks": Case(
        lambda groups: probes.split_tasks(48, 0, groups).test,
        {"groups": DAYS // 2},
        {"groups": same},
    ),
    "pool": Case(
        lambda activations: np.stack(np.split(probes.pool(activations, "mean+std"), 2, -1)),
        {"activations": CUBE},
        {"activations": mean_and_std},
    ),
    "embed": Case(probes.embed, {"features": H}, {"features": size}),
    "cka": Case(probes.cka, {"first": H, "second": LABEL}, {"first": same, "second": same}),
    "distance_correlation": Case(
        probes.distance_correlation,
        {"features": H, "target": LABEL},
        {"features": same, "target": same},
    ),
    "phase_invariance": Case(
        lambda features: probes.phase_invariance(features).ratio,
        {"features": CUBE[:4]},
        {"features": same},
    ),
}
TAKE_NO_ARRAY = {
    *("train", "plot", "save_figure"),  # arrays to plot are tried in test_notebook.py
    *("load", "register_model", "load_decoder", "load_kernel", "TaskSet", "collect", "probe"),
    *("sweep", "read_sweep", "run_experiment", "make_pairs", "layer_lens", "frequency_responses"),
    *("erasure_effect", "load_circuit", "kernel_alignment", "steer_frequency", "subspace_study"),
    *("solver_lens", "weight_lens", "train_autoencoder", "load_results"),
    *("layer_similarity", "probe_transfer", "ClassScore"),
    *("inspect", "head_scores", "head_attention", "knockout", "ablate", "ablated_prediction"),
    *("prune_heads", "layer_surgery", "tuned_lens", "compare_rules", "evaluate_table"),
    "tone_sweep",  # its frequencies are settings, and no whole numbers
    *("InputError", "Effect", "PhaseInvariance", "Score", "Split"),
}
