"""The data script, with a local folder as the publisher and a few bytes as the data."""

import gzip
import hashlib

import pytest

from halfwave._commands import fashion_mnist

CONTENTS = {"images": b"pixels" * 100, "labels": b"classes" * 100}


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    folder = tmp_path / "publisher"
    folder.mkdir()
    for name, content in CONTENTS.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in CONTENTS.items()}
    monkeypatch.setattr(fashion_mnist, "SHA256", checksums)
    return folder


def unpacked(folder):
    return {path.stem: gzip.decompress(path.read_bytes()) for path in folder.iterdir()}


def test_only_missing_or_damaged_files_are_downloaded(publisher, tmp_path):
    folder = tmp_path / "data"
    fashion_mnist.ensure(folder, publisher.as_uri())
    assert unpacked(folder) == CONTENTS

    (publisher / "images.gz").unlink()
    (folder / "labels.gz").write_bytes(b"damaged")
    fashion_mnist.ensure(folder, publisher.as_uri())
    assert unpacked(folder) == CONTENTS


@pytest.mark.parametrize(
    "served",
    [gzip.compress(b"other data"), gzip.compress(CONTENTS["labels"])[:-9], b"<html>", b""],
    ids=["other", "cut-off", "not-gzip", "empty"],
)
def test_a_wrong_download_is_not_kept(publisher, tmp_path, served):
    (publisher / "labels.gz").write_bytes(served)
    with pytest.raises(SystemExit, match=r"labels\.gz has the wrong checksum"):
        fashion_mnist.ensure(tmp_path / "data", publisher.as_uri())
    assert list(unpacked(tmp_path / "data")) == ["images"]


def test_a_failed_download_says_what_to_do(publisher, tmp_path):
    (publisher / "images.gz").unlink()
    with pytest.raises(SystemExit, match=r"(?s)cannot download .*images\.gz.*Debian"):
        fashion_mnist.ensure(tmp_path / "data", publisher.as_uri())


def test_checking_alone_names_the_fault(publisher):
    fashion_mnist.ensure(publisher, None)
    (publisher / "labels.gz").write_bytes(gzip.compress(b"other data"))
    with pytest.raises(SystemExit, match=r"labels\.gz has the wrong checksum"):
        fashion_mnist.ensure(publisher, None)
    (publisher / "images.gz").unlink()
    with pytest.raises(SystemExit, match=r"images\.gz is missing"):
        fashion_mnist.ensure(publisher, None)


def test_the_default_is_debians_folder_or_else_a_download(publisher, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(fashion_mnist, "PUBLISHER", publisher.as_uri())
    monkeypatch.setattr(fashion_mnist, "DEBIAN", publisher)
    assert fashion_mnist.default_folder() == publisher
    monkeypatch.setattr(fashion_mnist, "DEBIAN", tmp_path / "missing")
    assert fashion_mnist.default_folder() == tmp_path / "cache/halfwave/fashion-mnist"
    assert unpacked(tmp_path / "cache/halfwave/fashion-mnist") == CONTENTS
