"""A call as a value: what is shown is what runs."""

import ast
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import workbench
from workbench import interventions
from workbench.core.calls import Call, literal, with_imports
from workbench.core.statistics import mean_interval

_PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
_NESTED = st.recursive(
    _PLAIN,
    lambda own: st.lists(own) | st.lists(own).map(tuple) | st.dictionaries(st.text(), own),
    max_leaves=5,
)


def run_as_shown(call):
    scope = {}
    exec(with_imports(call.assigned("result")), scope)
    return scope["result"]


@given(_NESTED)
def test_a_literal_reads_back_as_its_value(value):
    assert eval(literal(value), {"__builtins__": {"float": float}}) == value


def test_text_stays_text():
    text = "a'); import os  # \"\n{b}"
    assert ast.literal_eval(literal([text, np.str_(text), Path(text)])) == [text] * 3


def test_arguments_that_are_calls_are_named_after_their_parameters():
    pairs = Call(interventions.make_pairs, "frequency", n_pairs=4)
    call = Call(interventions.patching_map, Call(workbench.load, "dva"), pairs, "z")
    assert with_imports(call.assigned("table")).splitlines() == [
        "import workbench",
        "from workbench import interventions",
        "",
        "model = workbench.load('dva')",
        "pairs = interventions.make_pairs('frequency', n_pairs=4)",
        "table = interventions.patching_map(model, pairs, 'z')",
    ]


def test_methods_specs_and_unexported_functions_run_as_they_are_shown():
    swapped = Call(interventions.Pairs.swapped, Call(interventions.make_pairs, "frequency", 2, 8))
    assert "result = pairs.swapped()" in swapped.assigned("result")
    np.testing.assert_array_equal(run_as_shown(swapped).base, swapped.run().base)

    tasks = workbench.TaskSet(prior="noise", n_context=5, options={})
    assert literal(tasks) == "workbench.TaskSet(prior='noise', n_context=5)"

    interval = Call(mean_interval, Call(np.linspace, 0, 1, 5))
    assert run_as_shown(interval) == interval.run()
