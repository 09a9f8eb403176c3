"""Studies, sweeps and baselines. They return results and draw nothing."""
