"""Small work runs on one thread, and the user's settings stay as they were."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pytest
import scipy.linalg
import torch
from conftest import Transformer, stirred, tiny_model
from threadpoolctl import OpenBLASController, get_cached_controller, threadpool_limits
from torch.utils._python_dispatch import TorchDispatchMode

import workbench
from workbench.benchmarks.threads import everyday_calls
from workbench.core import threads
from workbench.core.threads import MIN_OPERATIONS_FOR_THREADS, one_thread, threads_for
from workbench.models.activations.store import Store

USERS = 3


@pytest.fixture(autouse=True)
def users_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(USERS)
    with threadpool_limits(USERS):
        OpenBLASController.clear_controlling_thread()
        yield
    torch.set_num_threads(before)


def sizes():
    """Of torch's pool and every BLAS's, as this Python thread sees them."""
    blas = get_cached_controller().select(user_api="blas").info()
    return {torch.get_num_threads(), *(library["num_threads"] for library in blas)}


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_settings_come_back_after_nesting_and_after_an_exception():
    @one_thread()
    def fail():
        with one_thread():
            assert sizes() == {1}
        assert sizes() == {1}
        raise KeyError

    for _ in range(2):
        with pytest.raises(KeyError):
            fail()
        assert sizes() == in_a_new_thread(sizes) == {USERS}


def test_large_work_gets_the_users_threads_for_the_rest_of_its_call():
    with one_thread():
        with threads_for(MIN_OPERATIONS_FOR_THREADS / 2):
            assert sizes() == {1}
        with threads_for(MIN_OPERATIONS_FOR_THREADS):
            assert sizes() == {USERS}
        assert sizes() == {USERS}
        assert one_thread()(sizes)() == {1}
    assert sizes() == {USERS}


def test_a_call_that_outlasts_another_threads_stays_limited_and_restores():
    has_entered, may_leave = threading.Event(), threading.Event()

    def later():
        with one_thread():
            has_entered.set()
            may_leave.wait(30)
            inside = sizes()
        return inside, sizes()

    with ThreadPoolExecutor(1) as pool:
        with one_thread():
            outcome = pool.submit(later)
            has_entered.wait(30)
        assert torch.get_num_threads() == USERS
        may_leave.set()
        assert outcome.result() == ({1}, {USERS})
    assert sizes() == in_a_new_thread(sizes) == {USERS}


def test_many_threads_at_once_leave_the_settings_as_they_were():
    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(lambda _: one_thread()(sizes)(), range(300)))
    assert all(inside == {1} for inside in seen)
    assert sizes() == in_a_new_thread(sizes) == {USERS}


class Products(TorchDispatchMode):
    """Notes the size of torch's pool at each matrix product."""

    def __init__(self):
        super().__init__()
        self.threads = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if re.search(r"mm\b|matmul|linear|einsum|attention|conv|linalg", func.__name__):
            self.threads.add(torch.get_num_threads())
        return func(*args, **(kwargs or {}))


def test_every_everyday_call_runs_on_one_thread(monkeypatch):
    calls, seen = one_thread()(everyday_calls)(is_tiny=True), {}
    calls["attached"] = partial(workbench.attach(Transformer().eval()), *torch.rand(3, 1, 20))
    products = Products()

    def note(function, *arguments, **options):
        products.threads.add(torch.get_num_threads())
        return function(*arguments, **options)

    for module, name in product((np.linalg, scipy.linalg), ("cholesky", "eigh", "svd", "lstsq")):
        monkeypatch.setattr(module, name, partial(note, getattr(module, name)))
    for name, call in calls.items():
        products.threads = seen[name] = set()
        with products:
            call()
        assert sizes() == {USERS}, name
    assert seen == {name: {1} for name in calls}


def test_training_and_large_passes_keep_the_users_threads(monkeypatch):
    model, seen = tiny_model(), []
    model.add_hook("h", lambda activation, hook: seen.append(sizes()))
    small, large = torch.rand(3, 1, 20), torch.rand(3, 50, 20)
    monkeypatch.setattr(threads, "MIN_OPERATIONS_FOR_THREADS", 2e6)
    model.predict(*small)
    model.predict(*large)
    model.train().requires_grad_()(*small)
    assert seen == [{1}, {USERS}, {USERS}]


@pytest.mark.parametrize("rule", ["stationary", "spectral"])
def test_a_long_collection_is_shared_among_threads_and_changes_no_number(
    rule, tmp_path, monkeypatch
):
    model, seen = stirred(tiny_model(rule)), set()
    tasks = workbench.TaskSet(prior="noise", n_tasks=27, n_context=12, batch_size=2)
    forward = type(model).forward

    def noting(self, *task):
        seen.add((id(self), *sizes()))
        return forward(self, *task)

    monkeypatch.setattr(type(model), "forward", noting)
    with model.lock:
        shared = workbench.collect(model, tasks, "h", store=Store(tmp_path / "shared"))
    assert [size for own, size in seen if own != id(model)] == [1] * USERS
    assert sizes() == in_a_new_thread(sizes) == {USERS}
    torch.set_num_threads(1)
    seen.clear()
    alone = workbench.collect(model, tasks, "h", store=Store(tmp_path / "alone"))
    assert seen == {(id(model), 1)}
    assert np.array_equal(shared["h"], alone["h"])
