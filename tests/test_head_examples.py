"""One head's attention, and a prediction without some heads, task by task."""

import numpy as np
import pytest
import torch
from conftest import stirred, tiny_model

from workbench import InputError, TaskSet, interventions

CURVES = TaskSet(prior="frequency", n_context=20, n_query=5, spacing="random")
TABLES = TaskSet(prior="table", n_context=20, n_query=5, n_inputs=3, spacing="table")


@pytest.fixture(scope="module")
def model():
    return stirred(tiny_model())


def test_the_weights_are_the_patterns_row_and_the_sentence_names_their_peak(model):
    found = interventions.head_attention(model, CURVES, head="L1H0", n_tasks=3)
    pairs = found.pairs
    pattern = model.run_with_cache(pairs.x, pairs.base, pairs.x_query)[1]["pattern", 1]
    for task, query in np.ndindex(3, 5):
        figure, row = found.plot(task, query), pattern[task, 0, query - 5, :20].detach().numpy()
        chosen, weights = figure.data[2:4]
        assert weights.y == pytest.approx(row[pairs.x[task].argsort()], abs=1e-6)
        assert chosen.x == pairs.x_query[task, query]
        assert f"at x = {pairs.x[task, row.argmax()]:z.2f}." in figure.layout.meta
    with pytest.raises(InputError, match="query=5 must be from 0 to 4"):
        found.plot(query=5)


def test_the_ablated_prediction_is_that_of_a_hook_by_hand_and_has_ablates_loss(model):
    options = {"heads": ["L0H1", "L1H0"], "kind": "zero", "n_tasks": 3}
    found = interventions.ablated_prediction(model, CURVES, **options)
    pairs = found.pairs

    def silencing(head):
        return lambda z, hook: z.index_fill(2, torch.tensor(head), 0)

    with model.hooks([(model.hook_at("z", at), silencing(1 - at)) for at in (0, 1)]):
        by_hand = model.predict(pairs.x, pairs.base, pairs.x_query).mean
    intact = model.predict(pairs.x, pairs.base, pairs.x_query).mean
    table, order = found.table(2).groupby("series")["y"], pairs.x_query[2].argsort()
    assert np.abs(by_hand - intact).max() > 1e-3
    assert table.get_group("ablated").tolist() == pytest.approx(by_hand[2, order], abs=1e-4)
    assert table.get_group("intact").tolist() == pytest.approx(intact[2, order], abs=1e-4)
    scored = interventions.ablate(model, CURVES, **options, controls=False).table()
    assert found.losses[1].mean() == pytest.approx(scored["loss"][0])


@pytest.mark.parametrize("n_classes", [0, 3])
def test_a_table_is_drawn_by_distance_and_by_rank(n_classes):
    tasks = TABLES.replace(n_classes=(n_classes,))
    attention = interventions.head_attention("dva-table", tasks, head="L0H0", n_tasks=2)
    assert attention.table(1, 3).query("series == 'query'")["position"].tolist() == [0]
    assert "a distance of" in attention.plot(1, 3).layout.meta
    found = interventions.ablated_prediction("dva-table", tasks, heads=["L0H0"], n_tasks=2)
    intact = found.table(1).query("series == 'intact'")
    assert intact["position"].tolist() == [0, 1, 2, 3, 4]
    if n_classes:
        assert -np.log(intact["y"]).mean() == pytest.approx(found.losses[0, 1], rel=1e-4)
    assert ("probability" in found.plot().layout.yaxis.title.text) == bool(n_classes)
