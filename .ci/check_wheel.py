"""Install the wheel in a new environment, and use every command from another folder.

By default the new environment borrows its dependencies from this one. `--fresh` installs them too,
and `--git` installs from this clone's git URL instead of the wheel.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

ROOT = Path(__file__).resolve().parents[1]
MAX_BYTES = 30_000_000
TINY_EXPERIMENT = """
kind = "comparison"
n_test_tasks = 4
model = { d_model = 8, n_layers = 1, n_heads = 2, x_encoder = "mlp" }
tasks = { prior = "rbf", n_context = 12, n_query = 4, spacing = "random", batch_size = 2 }
schedule = { steps = 2 }
grids = [{ study = "tiny", rules = ["strict"], n_inputs = [2] }]
"""


def require(holds: object, what: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {what}")
    print(f"ok: {what}", flush=True)


def run(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def build_wheel() -> Path:
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", "dist", ROOT)
    (wheel,) = Path("dist").glob("*.whl")
    require(wheel.stat().st_size < MAX_BYTES, f"the wheel is {wheel.stat().st_size / 1e6:.1f} MB")
    with zipfile.ZipFile(wheel) as archive:
        names = {Path(name).name for name in archive.namelist()}
    require({"LICENSE", "CREDITS.md"} <= names, "it has the licence and the data's credits")
    return wheel


def install(source: object, is_fresh: bool) -> Path:
    """Returns the installed package's folder."""
    venv.create("env", with_pip=True)
    options = ["--constraint", ROOT / "constraints.txt"] if is_fresh else ["--no-deps"]
    run("env/bin/pip", "install", "--quiet", *options, source)
    (site,) = Path("env").resolve().glob("lib/*/site-packages")
    if not is_fresh:
        (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    found = run("env/bin/python", "-c", "import workbench; print(workbench.__file__)")
    require(found.startswith(str(site)), "the installed copy is the one imported")
    return site / "workbench"


def use(command: str) -> None:
    require("PFN Workbench" in run(command, "--version"), "--version")
    require("365" in run(command, "discover", "co2"), "discover")
    require("forecast" in run(command, "discover", "nile", "--forecast", 3), "its forecaster")
    require(run(command, "features", "dva", "--feature", 0), "features")
    require("untrained twin" in run(command, "probe", "--n-tasks", 30, "--n-context", 20), "probe")
    require("untrained twin" in run(command, "analyse", "patching", "--n-pairs", 4), "analyse")
    require("heads" in run(command, "inspect", "dva-paper"), "inspect")
    Path("spec.toml").write_text("n_tasks = 20\nn_context = 20\n")
    run(command, "sweep", "spec.toml", "--out", "swept")
    require(Path("swept/results.csv").exists(), "sweep")
    run(command, "figures", "figure-10", "power-flow", "--quick", "--out", "drawn")
    require(Path("drawn/power-flow.csv").exists(), "figures")
    require("entries" in run(command, "cache"), "cache")
    run(command, "train", "dva", "--steps", 2, "--out", "trained")
    require(Path("trained/weights.safetensors").exists(), "train")
    Path("rules.toml").write_text(TINY_EXPERIMENT)
    run(command, "experiment", "rules.toml", "--out", "rules")
    require(Path("rules/scores.csv").exists(), "experiment")
    run(command, "circuit", "--model", "dva", "--n-pairs", 4, "--n-context", 12, "--out", "circuit")
    require(Path("circuit/circuit.json").exists(), "circuit")
    run(command, "autoencoder", "dva", "--steps", 5, "--n-tasks", 32, "--out", "features")
    require(Path("features/weights.safetensors").exists(), "autoencoder")
    require("planted" in run(command, "bench", "circuits", "--part", "planted"), "bench")


def serve(command: str) -> None:
    serving = [command, "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(word for word in server.stdout.readline().split() if "://" in word)
            fetch = build_opener(ProxyHandler({})).open
            require(b"workbench.css" in fetch(address).read(), "serve")
            require(b".card" in fetch(f"{address}/assets/workbench.css").read(), "its stylesheet")
        finally:
            server.terminate()


def listing(package: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in package.rglob("*")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("--git", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.pop("PYTHONPATH", None)
        os.environ["WORKBENCH_CACHE"] = str(Path(folder) / "cache")
        package = install(f"git+{ROOT.as_uri()}" if options.git else build_wheel(), options.fresh)
        before = listing(package)
        use("env/bin/workbench")
        serve("env/bin/workbench")
        require(listing(package) == before, "nothing was written inside the package")


if __name__ == "__main__":
    main()
