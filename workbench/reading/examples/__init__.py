"""Real series that ship with the workbench; CREDITS.md says whose they are."""

from pathlib import Path

from workbench.core.errors import unknown

EXAMPLES = {
    "co2": "Mauna Loa CO2",
    "sunspots": "Sunspots",
    "elnino": "El Niño sea temperature",
    "nile": "Nile flow",
}


def example_path(name: str) -> Path:
    if name not in EXAMPLES:
        raise unknown("example", name, EXAMPLES)
    return Path(__file__).with_name(f"{name}.csv")


def file_or_example(path: Path) -> Path:
    """A file of the user's comes before an example of the same name."""
    return example_path(str(path)) if str(path) in EXAMPLES and not path.exists() else path
