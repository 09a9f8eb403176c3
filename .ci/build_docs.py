"""Build the manual as a site, in site/. It fails on a broken link or anchor.

The pages are laid out as in the repository, so that a link works in both.
"""

import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from api_tables import MODULES
from nbconvert import MarkdownExporter
from pydantic import BaseModel

from workbench.sweeps.analyses import ANALYSES

ROOT = Path(__file__).resolve().parents[1]
LINKED = (
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    "CITATION.cff",
    "docs/**/*.md",
    "docs/**/*.png",
    "docs/**/*.svg",
    "workbench/reading/examples/CREDITS.md",
    "workbench/pretrained/**/*_CARD.md",
    "workbench/pretrained/**/*.toml",
    "workbench/pretrained/results/**/*.csv",
)
SETTINGS = {
    "workbench.models.training": ["ModelRecipe", "Objective"],
    "workbench.models.pfn.config": ["ModelConfig"],
    "workbench.models.loop": ["Schedule"],
    "workbench.decoders.training": ["DecoderRecipe"],
    "workbench.decoders.base": ["DecoderConfig"],
    "workbench.probing.features.recipe": ["AutoencoderRecipe"],
    "workbench.sweeps.spec": ["SweepSpec"],
}
"""The classes whose fields are the keys of users' TOML files."""


def copy_pages(pages: Path) -> None:
    for path in (path for pattern in LINKED for path in ROOT.glob(pattern)):
        copy = pages / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    for page in pages.rglob("*.md"):
        page.write_text(to_converted_notebooks(page.read_text("utf-8")), "utf-8")


def to_converted_notebooks(text: str) -> str:
    return re.sub(r"\.ipynb\)", ".md)", text)


def convert_tutorials(pages: Path) -> None:
    folder = pages / "docs/tutorials"
    folder.mkdir(exist_ok=True)
    for notebook in (ROOT / "docs/tutorials").glob("*.ipynb"):
        naming = {"unique_key": notebook.stem}
        text, resources = MarkdownExporter().from_filename(str(notebook), naming)
        (folder / f"{notebook.stem}.md").write_text(to_converted_notebooks(text), "utf-8")
        for name, picture in resources["outputs"].items():
            (folder / name).write_bytes(picture)


def entry(thing: type, **options: object) -> str:
    """mkdocstrings' lines for a function or a class."""
    if "members" in options or (isinstance(thing, type) and issubclass(thing, BaseModel)):
        options["show_if_no_docstring"] = True  # no signature shows these fields
    lines = f"::: {thing.__module__}.{thing.__qualname__}\n"
    return f"{lines}    options: {json.dumps(options)}\n" if options else lines


def public_names() -> list[str]:
    parts = []
    for name in MODULES:
        module = pkgutil.resolve_name(name)
        parts.append(f"## `{name}`\n")
        parts += [entry(getattr(module, own)) for own in module.__all__]
    return parts


def returned_objects() -> list[str]:
    """With no constructor, since users never call it."""
    sys.path.insert(0, str(ROOT / "tests"))
    from public_api import RETURNED, members

    parts = ["## What they return\n"]
    for kind in RETURNED:
        shown = [name for name in members(kind) if not is_inherited_from(RETURNED, kind, name)]
        parts.append(
            entry(kind, members=shown, inherited_members=True, merge_init_into_class=False)
        )
    return parts


def is_inherited_from(listed: list[type], kind: type, member: str) -> bool:
    """Such a member is shown once, under the class that it comes from."""
    parents = [parent for parent in listed if parent in kind.__mro__[1:]]
    return any(hasattr(parent, member) for parent in parents) and member not in vars(kind)


def config_keys() -> list[str]:
    parts = ["## Keys of config files\n", "A table of `tasks` is a `TaskSet`, above.\n"]
    specs = [
        pkgutil.resolve_name(f"{module}.{name}") for module in SETTINGS for name in SETTINGS[module]
    ]
    return parts + [
        entry(spec, members=list(spec.model_fields)) for spec in [*specs, *ANALYSES.values()]
    ]


def reference() -> str:
    return "\n".join(["# Signatures\n", *public_names(), *returned_objects(), *config_keys()])


def main() -> None:
    with TemporaryDirectory() as folder:
        pages = Path(folder) / "pages"
        copy_pages(pages)
        convert_tutorials(pages)
        (pages / "docs/reference/signatures.md").write_text(reference(), "utf-8")
        config = shutil.copy(ROOT / ".ci/mkdocs.yml", folder)
        command = [sys.executable, "-m", "mkdocs", "build", "-f", config, "-d", ROOT / "site"]
        sys.exit(subprocess.call(command, env=os.environ | {"PROJECT_ROOT": str(ROOT)}))


if __name__ == "__main__":
    main()
