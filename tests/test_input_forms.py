"""Every form of one input gives the clean answer, or a warning or an error that names the cause."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from input_cases import CASES, DAYS, TAKE_NO_ARRAY, WAVES, Warned

import probes
import workbench
from workbench import interventions
from workbench.tasks import registry

NAMES_A_GAP = re.compile("NaN|missing|masked")
NAMES_A_RANGE = re.compile("trained on x")


def labelled(values, dtype=None):
    """With an index that is out of order, which must not be used to align anything."""
    kind = {1: pd.Series, 2: pd.DataFrame}.get(values.ndim)
    return kind(values, np.arange(len(values))[::-1], dtype=dtype) if kind else values


def whole(dtype):
    return lambda values: values.astype(dtype) if (values.astype(dtype) == values).all() else values


def read_only(values):
    backwards = values[::-1].copy()[::-1]
    backwards.flags.writeable = False
    return backwards


SAME_VALUES = {
    "list": lambda values: values.tolist(),
    "pandas": labelled,
    "nullable pandas": lambda values: labelled(values, "Float64"),
    "nothing masked": np.ma.array,
    "tensor": torch.tensor,
    "int64": whole("i8"),
    "uint8": whole("u1"),
    "read-only view": read_only,
}
WITH_A_GAP = {
    "NaN": lambda values, gap: np.where(gap, np.nan, values),
    "masked": lambda values, gap: np.ma.array(np.where(gap, -999, values), mask=gap),
    "masked rows": lambda values, gap: list(np.ma.array(np.where(gap, -999, values), mask=gap)),
    "pandas' NA": lambda values, gap: labelled(np.where(gap, np.nan, values), "Float64"),
}
SHIFTS_AND_SCALES = [(1.7e9, 100.0), (-400.0, 1.0), (0.0, 1e-9), (0.0, 1e9)]


@pytest.fixture(autouse=True)
def own_priors(monkeypatch):
    monkeypatch.setattr(registry, "_PRIORS", dict(registry._PRIORS))


def outcome(name, changes):
    """The answer, or None if the input was refused; and everything that was said about it."""
    # `probes` and scikit-learn know nothing of InputError, and raise the ValueError it extends.
    refusal = ValueError if name in (*probes.__all__, "SpectralRegressor") else workbench.InputError
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            answer = CASES[name].call(**CASES[name].inputs | changes)
        except refusal as error:
            return None, str(error)
    said = [str(warning.message) for warning in caught]
    if isinstance(answer, Warned):
        answer, said = answer.answer, said + answer.warnings
    return np.asarray(answer, float), " ".join(said)


def is_close(name, answer, clean):
    margin = CASES[name].tolerance * np.abs(clean).max()
    return answer.shape == clean.shape and bool((np.abs(answer - clean) <= margin).all())


def clean_answer(name):
    answer, said = outcome(name, {})
    assert np.isfinite(answer).all()
    assert answer.any()
    assert not NAMES_A_GAP.search(said)
    assert not NAMES_A_RANGE.search(said)
    return answer


def test_every_public_name_has_a_case_or_takes_no_array():
    covered = {*CASES, *(name for case in CASES.values() for name in case.also)}
    public = {*workbench.__all__, *interventions.__all__, *probes.__all__}
    assert public - covered - TAKE_NO_ARRAY == set(), "Add these to tests/input_cases.py."


@pytest.mark.parametrize("name", CASES)
def test_the_same_values_in_another_container_give_the_same_answer(name):
    clean, wrong = clean_answer(name), {}
    for form, convert in SAME_VALUES.items():
        answer, said = outcome(name, {k: convert(v) for k, v in CASES[name].inputs.items()})
        if answer is None or not is_close(name, answer, clean):
            wrong[form] = said or answer
    assert wrong == {}


@pytest.mark.parametrize("name", CASES)
def test_a_missing_value_is_named_and_what_a_mask_hides_is_never_read(name, rng):
    wrong = {}
    for argument, values in CASES[name].inputs.items():
        gap = np.zeros(values.shape, bool)
        gap.flat[rng.integers(values.size)] = True
        with_nan, _ = outcome(name, {argument: WITH_A_GAP["NaN"](values, gap)})
        for form, convert in WITH_A_GAP.items():
            answer, said = outcome(name, {argument: convert(values, gap)})
            is_alike = answer is None or np.array_equal(answer, with_nan, equal_nan=True)
            if not (is_alike and NAMES_A_GAP.search(said)):
                wrong[argument, form] = said or answer
    assert wrong == {}


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.moves])
def test_a_shift_or_another_unit_moves_the_answer_with_it_or_is_named(name, rng):
    case, clean, wrong = CASES[name], clean_answer(name), {}
    for arguments, undo in case.moves.items():
        for shift, scale in SHIFTS_AND_SCALES:
            scale *= rng.uniform(1, 2)
            moved = {key: shift + scale * case.inputs[key] for key in arguments.split()}
            answer, said = outcome(name, moved)
            is_right = answer is not None and is_close(name, undo(answer, shift, scale), clean)
            if not (is_right or NAMES_A_RANGE.search(said)):
                wrong[arguments, shift, scale] = said or undo(answer, shift, scale) - clean
    assert wrong == {}


def test_a_masked_point_of_a_series_is_as_good_as_absent():
    gap = DAYS % 11 == 5
    masked = workbench.discover(DAYS, WITH_A_GAP["masked"](WAVES[0], gap))
    absent = workbench.discover(DAYS[~gap], WAVES[0, ~gap])
    pd.testing.assert_frame_equal(masked.forecast(3), absent.forecast(3))
