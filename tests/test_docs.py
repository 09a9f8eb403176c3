import inspect
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import renew_tables
import typer
from conftest import ROOT, long_table, skipped_without_the_hub
from peers import TRAINED_TABPFN
from public_api import RETURNED, members
from renew_tables import CARDS, PAGES
from table_cells import RESULTS

import probes
import workbench
from workbench import interventions, kernels
from workbench.cli import app
from workbench.paper.tables import number

LANGUAGES = {"python", "sh", "toml"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture
def folder(page, tmp_path, monkeypatch, rng):
    """With the files that the page shows, and with the kinds of data that it speaks of."""
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "(?:toml|python)"):
        if named := re.match(r"# (\w+\.(?:toml|py))\n", block):
            sample = "n_tasks = 150\n" * (named[1] == "m3.toml")
            (tmp_path / named[1]).write_text(block + sample)
    t = np.arange(400)
    y = 10 + np.sin(2 * np.pi * t / 7) + rng.normal(0, 0.1, 400)
    dates = pd.date_range("2024-01-01", periods=400)
    pd.DataFrame({"date": dates, "sales": y}).to_csv("sales.csv", index=False)
    stars = {"mjd": t + rng.random(400), "mag": y, "magerr": 0.1, "band": ["g", "r"] * 200}
    pd.DataFrame(stars).to_csv("stars.csv", index=False)
    shops = long_table(48).drop(columns="odd")
    shops.columns = ["shop", "t", "sales", "region"]
    shops.assign(chain=shops["shop"] + "x").to_csv("shops.csv", index=False)
    houses = pd.DataFrame({"rooms": rng.integers(1, 7, 400), "age": t})
    houses.assign(price=y + 3 * houses["rooms"]).to_csv("houses.csv", index=False)
    shutil.copy(TRAINED_TABPFN, "classifier.ckpt")


@pytest.mark.parametrize("page", PAGES + CARDS, ids=name_of)
def test_every_block_is_of_a_kind_that_is_run(page):
    text = page.read_text("utf-8").partition("\n## Config\n")[0]  # a card's config was run
    assert set(re.findall(r"(?m)^ *```(.*)", text)[::2]) <= (LANGUAGES if page in PAGES else set())
    for spec in blocks(page, "toml") * (page in PAGES):
        assert spec.split()[1] in "".join(blocks(page, "(?:sh|python)"))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name_of)
def test_the_python_in_the_docs_runs_and_prints(page, folder, capsys):
    with skipped_without_the_hub():
        exec("\n".join(blocks(page, "python")), {"__name__": "docs"})
    printed = capsys.readouterr().out
    assert printed
    assert not re.search(r"\bnan\b", printed)


def serves(*words):
    command = [sys.executable, "-m", "workbench", *words, "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        first_line = server.stdout.readline()
        server.terminate()
    return "http://" in first_line


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=name_of)
def test_the_commands_in_the_docs_run(page, folder, cli):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "make":  # the real thing would run these tests again
            subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True)
        elif words[0] == "serve":
            assert serves(*words)
        else:
            status, _, error = cli(*words)
            assert (program, status) == ("workbench", 0), f"{line}: {error}"


@pytest.mark.parametrize("page", PAGES + CARDS, ids=name_of)
def test_a_command_in_a_sentence_exists_with_its_flags(page):
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"`workbench ([a-z]+)([^`]*)`", page.read_text("utf-8")):
        flags = {flag for own in commands[name].params for flag in own.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= {*flags, "--help"}


@pytest.mark.parametrize("page", PAGES + CARDS, ids=name_of)
def test_links_lead_somewhere_and_tables_are_the_shipped_results(page):
    text = page.read_text("utf-8")
    targets = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert renew_tables.rendered(text) == text


def test_a_stale_table_is_rewritten():
    stale = "Text\n<!-- Generated: benchmarks/sweep-speed -->\n| 240× |\n<!-- End -->\nMore\n"
    fresh = renew_tables.rendered(stale)
    assert "240×" not in fresh
    assert re.fullmatch(r"(?s)Text\n.*\| speed-up \| [\d.]+× \|.*\nMore\n", fresh)


def is_shown(module, name, text):
    """In code, under its module's name. A word in a sentence, or another `load`, does not count."""
    code = "\n".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))
    return bool(re.search(rf"\b{module}\.{name}\b|from {module} import .*\b{name}\b", code))


@pytest.mark.parametrize("name", workbench.__all__)
def test_every_public_name_loads_and_is_documented(name):
    assert getattr(workbench, name)
    assert is_shown("workbench", name, "".join(page.read_text("utf-8") for page in PAGES))


def exported():
    modules = workbench, interventions, kernels, probes
    return [getattr(module, name) for module in modules for name in module.__all__]


def test_the_api_reference_has_words_for_every_name_and_method():
    # A dataclass without a docstring is given its signature as one.
    things = [*exported(), *RETURNED]
    silent = [t for t in things if not t.__doc__ or t.__doc__.startswith(f"{t.__name__}(")]
    for kind in filter(inspect.isclass, things):
        for name in members(kind):
            member = getattr(kind, name, None)
            is_method = inspect.isfunction(member) or isinstance(member, property)
            if is_method and not inspect.getdoc(member):
                silent.append(f"{kind.__name__}.{name}")
    assert not silent


def test_the_api_reference_lists_what_the_functions_return():
    functions = filter(inspect.isfunction, exported())
    returned = [function.__annotations__.get("return") for function in functions]
    ours = {
        kind
        for kind in filter(inspect.isclass, returned)
        if kind.__module__.startswith(("workbench.", "probes."))
    }
    unlisted = {kind.__name__ for kind in ours - {*exported(), *RETURNED}}
    assert unlisted == {"Hooked"}  # its members are listed as HookedPFN's


def test_a_passing_mention_documents_nothing():
    for text in ("to load one", "`np.load`", "`workbench.load_kernel`", "`a` workbench.load `b`"):
        assert not is_shown("workbench", "load", text)
    assert is_shown("workbench", "load", "```python\nworkbench.load('dva')\n```")


def test_the_readmes_headline_figures_are_the_shipped_benchmarks():
    files = (RESULTS / "benchmarks").glob("*.csv")
    values = pd.concat(map(pd.read_csv, files)).groupby("name")["value"].first()

    def gaps(method):
        names = [f"forecast, sm{peaks}: {method}, NLL gap closed" for peaks in (1, 2, 4)]
        return "{}, {} and {}%".format(*(number(values[name], ".0f") for name in names))

    def figure(name, style=".2f"):
        return number(values[name], style)

    shap = "KernelSHAP with {} background rows: its time over explain's"
    rmse = "up to 256 rows, {}: RMSE over the forest's, geometric mean"
    expected = [
        f"{figure('Chronos-2, motifs: chosen', '.1f')} times as large",
        f"make it {figure('Chronos-2, motifs: random heads', '.1f')} times",
        f"{figure('exact: speed-up', '.1f')} times as fast",
        f"{figure('screened: speed-up', '.0f')} times as fast",
        *map(gaps, ["spectral", "Lomb-Scargle, refined"]),
        f"""{figure("real sets: MASE over Chronos-2's")} of Chronos-2's""",
        f"{figure(rmse.format('dva-table'))} of a random forest's",
        f"reaches {figure(rmse.format('fitted GP'))}",
        f"{figure(shap.format(10), '.0f')} times as fast",
    ]
    readme = " ".join((ROOT / "README.md").read_text("utf-8").split())
    assert [phrase for phrase in expected if phrase not in readme] == []
