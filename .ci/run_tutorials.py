"""Run the tutorials, or those that are named, and save them with their outputs."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

from workbench.core.browser import find_chromium

FOLDER = Path(__file__).resolve().parents[1] / "docs/tutorials"


def is_passing(output: nbformat.NotebookNode) -> bool:
    """A finished progress bar, or a library's warning about this environment."""
    return output.get("data", {}).get("text/html") == "" or output.get("name") == "stderr"


def main() -> None:
    os.environ["BROWSER_PATH"] = find_chromium() or sys.exit("The pictures need Chromium.")
    for path in [Path(name) for name in sys.argv[1:]] or sorted(FOLDER.glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        with TemporaryDirectory() as folder:
            NotebookClient(notebook, record_timing=False).execute(cwd=folder)
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.outputs = [output for output in cell.outputs if not is_passing(output)]
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
