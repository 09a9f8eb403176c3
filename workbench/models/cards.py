"""Model cards: how a checkpoint was made and how good it is."""

from pathlib import Path
from typing import Any

import tomli_w

from workbench.core.files import write_text, write_versioned

CARD_FILE, CARD_PAGE = "card.json", "MODEL_CARD.md"


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null."""
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value is not None
    }


def write_card(
    folder: Path, recipe: dict[str, Any], facts: dict[str, Any], validation: dict[str, float]
) -> None:
    """Write `card.json` for programs and `MODEL_CARD.md` for people."""
    recipe = _without_nulls(recipe)
    body = {"recipe": recipe, "facts": facts, "validation": validation}
    write_versioned(folder / CARD_FILE, "card", body)
    lines = [f"# {recipe['name']}", "", recipe["description"], "", "| Fact | Value |", "|---|---|"]
    lines += [f"| {name.replace('_', ' ')} | {value} |" for name, value in facts.items()]
    lines += ["", "| Validation | Value |", "|---|---|"]
    lines += [f"| {name} | {value:.3g} |" for name, value in validation.items()]
    lines += ["", "## Config", "", "```toml", tomli_w.dumps(recipe).strip(), "```", ""]
    write_text(folder / CARD_PAGE, "\n".join(lines))
