import inspect
import re
import shlex
import tomllib

import pandas as pd
import pytest
import typer
from conftest import ROOT
from public_api import RETURNED, members
from table_cells import RESULTS

import probes
import workbench
from workbench import interventions, kernels
from workbench.cli import app
from workbench.models.adapters.files import DownloadFailed
from workbench.models.training import ModelRecipe
from workbench.paper.tables import number

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


DOWNLOAD_A_MODEL = {"chronos.md", "m3.md"}
WITH_PYTHON = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in DOWNLOAD_A_MODEL))
    for page in PAGES
    if blocks(page, "python")
]


@pytest.mark.parametrize("page", WITH_PYTHON)
def test_the_python_in_the_docs_runs_and_prints(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for spec in blocks(page, "toml"):  # its first line names the file
        sample = "n_tasks = 150\n" * (page.name == "m3.md")
        (tmp_path / spec.split()[1]).write_text(spec + sample)
    try:
        exec("\n".join(blocks(page, "python")), {"__name__": "docs"})
    except DownloadFailed as error:
        pytest.skip(str(error))
    printed = capsys.readouterr().out
    assert printed
    assert not re.search(r"\bnan\b", printed)


def test_the_commands_and_the_training_config_in_the_docs_parse():
    commands = typer.main.get_command(app).commands
    lines = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", " ")
    calls = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^workbench (.*)", lines)]
    assert {name for name, *_ in calls} >= {"discover", "sweep", "train", "figures", "experiment"}
    for name, *words in calls:
        commands[name].make_context(name, words)
    (config,) = blocks(ROOT / "docs/models.md", "toml")
    assert ModelRecipe.parse(tomllib.loads(config)).name == "mine"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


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

    muted = 100 * values["its band muted: the tone's amplitude"]
    saved = 100 * (1 - values["discover: MASE over AutoETS's"])
    expected = [
        *map(gaps, ["dva-spectral", "dva", "spectral", "Lomb-Scargle, refined"]),
        f"leaves {muted:.1f}% of it",
        f"is {saved:.0f}% below",
        f"hold {values['discover: coverage']:.0f}% of what came",
        f"AutoETS's hold {values['AutoETS: coverage']:.0f}%",
        f"finds {values['discover: found of 27 known']:.0f} of 27",
        f"a period in {values['discover: false alarms in 200 series']:.0f}% of series",
        f"does in {values['Lomb-Scargle at its 5% level: false alarms']:.0f}%",
    ]
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [phrase for phrase in expected if phrase not in readme] == []
