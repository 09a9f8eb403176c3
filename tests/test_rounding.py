"""Rounding is never scaled up into a feature, whatever the precision."""

import numpy as np
import pytest
import torch

import probes
import workbench
from probes.scaling import varies
from workbench import interventions

_rng = np.random.default_rng(0)
H = _rng.standard_normal((120, 8))
LABEL = H @ _rng.standard_normal(8) + 0.3 * _rng.standard_normal(120)
_Y = _rng.standard_normal((120, 200, 1))
_BIAS = _rng.standard_normal(64) * (np.arange(64) % 2)
V = torch.tensor((_Y - _Y.mean(1, keepdims=True)) * _rng.standard_normal(64) + _BIAS)
"""[task, point, width]. Its mean over points is the bias, which is zero in half of the columns."""
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("pooled", [probes.pool, lambda v: v.mean(1).double().numpy()])
def test_a_constant_beside_real_features_changes_no_score(dtype, pooled):
    alone = probes.evaluate(H, LABEL).r2
    beside = probes.evaluate(np.hstack([H, pooled(V.to(dtype))]), LABEL).r2
    assert beside == pytest.approx(alone, abs=0.005)


def test_dvas_constant_v_adds_nothing_to_its_h(dva):
    options = {"n_tasks": 100, "controls": ()}
    h, both = (workbench.probe(dva, "two-frequencies", s, **options).score for s in ("h", "h+v"))
    assert both.r2 == pytest.approx(h.r2, abs=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_real_features_count_in_any_units(dtype):
    years, seconds = 2000 + np.arange(120) % 3, 1.7e9 + 1e7 * H[:, 0]
    rounded = torch.tensor(H).to(dtype).double().numpy()
    assert varies(np.column_stack([rounded, years, seconds, 1e-12 * H, 1e9 + H])).all()
    assert varies(2.0**-40 * rounded).all()
    assert varies(probes.pool((V + torch.tensor(H[:, :1, None])).to(dtype))).all()


def test_erasing_from_a_constant_changes_nothing():
    _, erase = interventions.erasure("v", probes.pool(V.float()), LABEL)
    torch.testing.assert_close(erase(V, None), V)


@pytest.mark.parametrize("gap", [np.nan, np.inf])
def test_pooling_refuses_what_is_no_number(gap):
    values = np.ones((3, 4, 2))
    values[1, 2, 0] = gap
    with pytest.raises(ValueError, match="NaN or infinity"):
        probes.pool(values)
