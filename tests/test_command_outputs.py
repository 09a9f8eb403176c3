"""A command refuses an output that it cannot write before it does its work."""

import numpy as np
import pytest

import workbench

WORK = {
    "bench sweep --out": "workbench.benchmarks.running.run_benchmark",
    "discover nile --save": "workbench.series.groups.analyse_all",
    "discover nile --plot": "workbench.series.groups.analyse_all",
    "discover nile --forecast 1 --out": "workbench.series.groups.analyse_all",
}


@pytest.mark.parametrize("command", WORK)
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("folder", "is a folder"),
        ("locked", "read-only"),
        ("file/result", "Cannot write"),
        ("file/new/result", "Cannot write"),
    ],
)
def test_an_unwritable_output_is_refused_first(cli, tmp_path, monkeypatch, command, name, reason):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "locked").touch(0o444)
    monkeypatch.setattr(WORK[command], lambda *given: pytest.fail("The work was started."))
    status, _, error = cli(*command.split(), tmp_path / name)
    assert status == 2
    assert reason in error


def test_so_is_a_figure_saved_from_python(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(workbench.InputError, match="Cannot write"):
        workbench.save_figure(np.eye(3), tmp_path / "file/figure.pdf")
