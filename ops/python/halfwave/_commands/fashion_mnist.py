"""Checks a folder of Fashion-MNIST, and can download the files that are missing or damaged.

The data set is by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research, MIT licence).
"""

import gzip
import hashlib
import os
import sys
import urllib.request
import zlib
from http.client import HTTPException
from pathlib import Path

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
PUBLISHER = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
# Of the unpacked bytes, since Debian and the publisher compress them differently.
SHA256 = {
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}


def _is_intact(packed: bytes, checksum: str) -> bool:
    try:
        return hashlib.sha256(gzip.decompress(packed)).hexdigest() == checksum
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False


def _download(url: str, path: Path, checksum: str) -> None:
    print(f"==> Downloading {url}", file=sys.stderr)
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            packed = response.read()
    except (OSError, HTTPException) as error:
        sys.exit(
            f"error: cannot download {url}: {error}\n"
            f"Put the file in {path.parent}, or install Debian's dataset-fashion-mnist."
        )
    if not _is_intact(packed, checksum):
        sys.exit(f"error: {url} has the wrong checksum, so it was not kept")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_bytes(packed)
    partial.replace(path)


def ensure(folder: Path, source: str | None) -> None:
    for name, checksum in SHA256.items():
        path = folder / f"{name}.gz"
        if path.is_file() and _is_intact(path.read_bytes(), checksum):
            continue
        if source is None:
            sys.exit(f"error: {path} {'has the wrong checksum' if path.exists() else 'is missing'}")
        _download(f"{source}/{path.name}", path, checksum)


def default_folder() -> Path:
    """Debian's if that is installed, or else one in the user's cache."""
    if DEBIAN.is_dir():
        ensure(DEBIAN, None)
        return DEBIAN
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    ensure(cache / "halfwave/fashion-mnist", PUBLISHER)
    return cache / "halfwave/fashion-mnist"


if __name__ == "__main__":
    print(default_folder())
