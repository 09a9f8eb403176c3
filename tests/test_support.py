"""The gates that all input and output pass through."""

import os
import stat
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from astropy.utils.masked import Masked

from workbench.cli.console import plain_warnings
from workbench.core.arrays import as_finite, as_floats
from workbench.core.errors import InputError, InputWarning
from workbench.core.files import replacing, write_text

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
