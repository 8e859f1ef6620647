"""CMakeLists.txt and pyproject.toml read the version from here."""

__version__ = "0.1.0"
