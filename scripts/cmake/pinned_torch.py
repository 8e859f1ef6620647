"""The package's dependencies, for scikit-build-core: it works with one release of torch."""

from importlib.metadata import version


def dynamic_metadata(field: str, settings: object = None, project: object = None) -> list[str]:
    release = version("torch").partition("+")[0]
    return [f"torch=={release}", "tqdm"]
