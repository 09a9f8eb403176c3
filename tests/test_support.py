"""The gates that all input and output pass through."""

import contextlib
import os
import pickle
import stat
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from astropy.utils.masked import Masked

from workbench.cli.console import as_flag, plain_warnings
from workbench.core.arrays import as_finite, as_floats
from workbench.core.errors import InputError, InputWarning, Setting, worded
from workbench.core.files import read_versioned, replacing, write_text, write_versioned
from workbench.core.memo import Memo
from workbench.models.names import short_names

HIDDEN = np.ma.array([1, -999, 3], mask=[False, True, False])


@pytest.mark.parametrize(
    "values",
    [
        HIDDEN,
        HIDDEN.astype(float),
        [HIDDEN],
        [[HIDDEN]],
        list(HIDDEN),
        Masked(HIDDEN.data, HIDDEN.mask),
        [1, None, 3],
        pd.Series([1, pd.NA, 3], dtype="Int64"),
        pd.Series([1, pd.NA, 3], dtype=object),
        pd.DataFrame({"a": [1], "b": pd.array([None], "Float64"), "c": [3.0]}),
        torch.tensor([1, torch.nan, 3], dtype=torch.bfloat16),
    ],
)
def test_every_kind_of_missing_value_becomes_nan(values):
    array = as_floats(values, "y")
    assert type(array) is np.ndarray
    np.testing.assert_array_equal(array.ravel(), [1, np.nan, 3])
    with pytest.raises(InputError, match=r"y contains .* masked"):
        as_finite(values, "y")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (pd.date_range("2020", periods=3), "dates"),
        (np.arange(3).astype("timedelta64[h]"), "durations"),
        (torch.ones(2) * 1j, "real"),
        ([[1, 2], [3]], "rectangular"),
    ],
)
def test_what_is_no_real_number_is_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        as_floats(values, "x")


def test_a_link_is_written_through_and_its_file_keeps_its_mode(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    link.symlink_to("file")
    write_text(link, "old")
    file.chmod(0o640)
    write_text(link, "new")
    assert link.is_symlink()
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", 0o640)
    with pytest.raises(KeyError), replacing(link) as scratch:
        scratch.write_text("half")
        raise KeyError
    assert (file.read_text(), sorted(tmp_path.iterdir())) == ("new", [file, link])


def test_a_pipe_is_written_through(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    write_text(pipe, "new")
    reader.join(60)
    assert (received, pipe.is_fifo()) == (["new"], True)


def test_a_read_only_file_is_refused(tmp_path):
    file = tmp_path / "file"
    file.write_text("old")
    file.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        write_text(file, "new")
    assert file.read_text() == "old"


def test_the_command_prints_a_doubt_once_as_one_line(capsys):
    with plain_warnings():
        for _ in range(2):
            warnings.warn("x is\nodd.", InputWarning, stacklevel=1)
    assert capsys.readouterr().err == "Warning: x is odd.\n"


def test_each_front_end_words_an_errors_setting_its_own_way():
    inner = InputError("Give ", Setting("date_order", "dmy"), " or ", Setting("where", ["a=b c"]))
    error = pickle.loads(pickle.dumps(InputError("In sheet 2: ", inner)))
    assert str(error) == "In sheet 2: Give date_order='dmy' or where=['a=b c']"
    assert worded(error, as_flag) == "In sheet 2: Give --date-order dmy or --where 'a=b c'"


def test_a_file_is_migrated_from_its_own_version_and_a_null_is_missing(tmp_path):
    path, steps = tmp_path / "file", [lambda b: {"n": b["n"] + 1}, lambda b: {"n": b["n"] * 10}]
    for version, expected in ((1, 20), (2, 10), (3, 1)):
        write_versioned(path, "thing", {"n": 1}, version)
        assert read_versioned(path, "thing", "n", migrations=steps) == {"n": expected}
    with pytest.raises(InputError, match="upgrade"):
        read_versioned(path, "thing", migrations=steps[:1])
    write_versioned(path, "thing", {"n": None})
    with pytest.raises(InputError, match="lacks n"):
        read_versioned(path, "thing", "n")


@pytest.mark.parametrize(
    ("asked", "computed"),
    [([1, 2, 1, 3, 4, 1, 2], [1, 2, 3, 4, 2]), ([60, 50, 60], [60, 50, 60]), ([900, 900], [900])],
)
def test_a_memo_keeps_the_latest_results_that_fit(asked, computed):
    memo, calls = Memo(3, max_bytes=100, weigh=int), []
    for key in asked:
        assert memo.get(key, lambda _, key=key: calls.append(key) or key) == key
    assert calls == computed


def test_a_folder_is_never_labelled_as_a_shipped_model(tmp_path):
    run = tmp_path / "runs" / "dva"
    labels = short_names(map(str, [run, f"{run}@7", run / "steps" / "9", tmp_path / "mine"]))
    assert list(labels.values()) == ["runs/dva", "runs/dva@7", "runs/dva@9", "mine"]


def test_workers_end_with_a_killed_parent():
    program = """
import os, time
from workbench.core.parallel import run_each
def work(piece):
    print(os.getpid(), flush=True)
    time.sleep(100)
list(run_each(work, [0, 1], 2, None))
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    deadline = time.monotonic() + 30
    with contextlib.suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)
