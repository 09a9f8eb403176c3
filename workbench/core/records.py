"""What a stored result records of the software that made it."""

from importlib.metadata import version

_VERSIONED = ("pfn-workbench", "torch", "transformer-lens", "numpy", "scikit-learn")


def package_versions() -> dict[str, str]:
    return {package: version(package) for package in _VERSIONED}
