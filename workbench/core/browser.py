"""The machine's own Chromium, which exports figures and drives the dashboard's benchmark."""

import os
import shutil

_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
)


def find_chromium() -> str | None:
    """A path in WORKBENCH_CHROMIUM, or in kaleido's BROWSER_PATH, is the only one tried."""
    chosen = os.environ.get("WORKBENCH_CHROMIUM") or os.environ.get("BROWSER_PATH")
    return next(filter(None, map(shutil.which, [chosen] if chosen else _NAMES)), None)
