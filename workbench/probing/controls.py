"""What a probe's score is set beside, and the features of the controls that need no model."""

from collections.abc import Iterable

import numpy as np

from probes.scoring import SHUFFLED
from workbench.core.arrays import Array
from workbench.core.errors import unknown
from workbench.kernels.spectra import periodogram, standardise
from workbench.models.twins import TWIN
from workbench.tasks import TaskSet

MODEL, PERIODOGRAM, RAW_Y = "model", "periodogram", "raw y"
CONTROLS = (TWIN, SHUFFLED, PERIODOGRAM, RAW_Y)
PERIODOGRAM_HZ = np.concatenate([np.linspace(0.1, 6.0, 60), np.geomspace(6.5, 48, 12)])


def check_controls(controls: Iterable[str]) -> None:
    for control in controls:
        if control not in CONTROLS:
            raise unknown("control", control, CONTROLS)


def model_free_features(tasks: TaskSet) -> dict[str, Array]:
    power, raw = [], []
    for batch in tasks.batches():
        power.append(periodogram(batch.x, batch.y, PERIODOGRAM_HZ))
        raw.append(np.take_along_axis(standardise(batch.y), batch.x.argsort(1), 1))
    # Power shows peaks; its logarithm shows faint floors such as the noise level.
    powers = np.concatenate(power)
    both = np.hstack([powers, np.log(powers + 1e-9)])
    return {PERIODOGRAM: both, RAW_Y: np.concatenate(raw)}
