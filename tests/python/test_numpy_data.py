"""The program reads what NumPy itself writes. A study's checksum shows every pixel and label."""

import gzip
import io
import json
import subprocess
import zipfile
import zlib

import numpy as np
import pytest

from support import BUILD

NAMES = ("x_train", "y_train", "x_test", "y_test")


def arrays(channels=3):
    generator = np.random.default_rng(0)
    images = generator.integers(0, 256, (10, channels, 5, 7), dtype=np.uint8)
    images[0, 0, 0, 0], images[-1, 0, 0, 0] = 0, 255
    images[:6] = images[:6].clip(max=200)  # So only both splits together show the range.
    labels = np.arange(10, dtype=np.uint8) % 3
    return dict(zip(NAMES, (images[:6], labels[:6], images[6:], labels[6:]), strict=True))


def changed(data, images=lambda x: x, labels=lambda y: y):
    return {name: (images if name[0] == "x" else labels)(each) for name, each in data.items()}


def open_study(data, folder):
    command = [BUILD / "bin/halfwave", "study", "--data", data, "--out", folder / "out"]
    options = "--device cpu --time-limit 0 --cost-seconds 0"
    return subprocess.run([*command, *options.split()], capture_output=True, text=True)


def assert_reads_as(expected, data, folder):
    result = open_study(data, folder)
    assert result.returncode == 0, result.stderr
    found = json.loads((folder / "out/study.json").read_text())["data_checksum"]
    assert found == zlib.crc32(b"".join(each.tobytes() for each in expected.values()))


def channels_last(images):
    return np.ascontiguousarray(images.transpose(0, 2, 3, 1))


FORMS = {
    "grey, as in Keras": (1, lambda x: x[:, 0], lambda y: y),
    "grey, with an axis last": (1, lambda x: channels_last(x) / 255, lambda y: y.astype("i1")),
    "channels last": (3, channels_last, lambda y: y[:, None].astype("i8")),
    "fp16 from 0 to 1": (4, lambda x: (x / 255).astype("f2"), lambda y: y.astype("u8")),
    "big-endian bytes in fp32": (3, lambda x: x.astype(">f4"), lambda y: y.astype(">i4")),
    "standardised": (3, lambda x: (x - 120.0) / 60, lambda y: y.astype("f4")),
    "signed": (2, lambda x: (x - 128.0).astype(">i2") * 9, lambda y: y.astype(">u2")),
    "Fortran": (3, np.asfortranarray, lambda y: y),
    "Fortran, channels last": (3, lambda x: np.asfortranarray(channels_last(x)), lambda y: y),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_bytes(form, tmp_path):
    channels, images, labels = FORMS[form]
    save = np.savez_compressed if channels == 3 else np.savez
    save(tmp_path / "data.npz", **changed(arrays(channels), images, labels))
    assert_reads_as(arrays(channels), tmp_path / "data.npz", tmp_path)


def test_bytes_are_kept_whatever_their_range(tmp_path):
    data = changed(arrays(), lambda x: x // 4 + 9)
    np.savez(tmp_path / "data.npz", **data)
    assert_reads_as(data, tmp_path, tmp_path)


def test_a_large_archive_with_every_zip64_field(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    data = {name: np.repeat(each, 2000, axis=0) for name, each in arrays().items()}
    np.savez_compressed(tmp_path / "data.npz", **data)
    assert b"PK\6\6" in (tmp_path / "data.npz").read_bytes()
    assert_reads_as(data, tmp_path, tmp_path)


def test_npy_files_of_each_version(tmp_path):
    names = ("train_images.npy", "trainY.npy", "X_test.npy.gz", "t10k-labels.npy")
    for name, array, version in zip(names, arrays().values(), (1, 2, 3, 1), strict=True):
        with (gzip.open if name.endswith("gz") else open)(tmp_path / name, "wb") as file:
            np.lib.format.write_array(file, array, (version, 0))
    np.save(tmp_path / "val_images.npy", np.zeros(3))
    assert_reads_as(arrays(), tmp_path, tmp_path)


def test_an_archives_name_says_what_its_arrays_do_not(tmp_path):
    data = arrays()
    others = {"names": np.array(["cat"]), "x_val": np.zeros(1)}
    np.savez(tmp_path / "train_data.npz", images=data["x_train"], labels=data["y_train"], **others)
    np.savez(tmp_path / "kmnist-test-imgs.npz", data["x_test"])
    np.savez(tmp_path / "kmnist-test-labels.npz", data["y_test"])
    assert_reads_as(data, tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("name", "change", "fault"),
    [
        ("x_train", lambda x: x.reshape(6, -1), "three or four axes: its sizes are 6 x 105"),
        ("x_train", lambda x: x[:0], "is empty"),
        ("x_train", lambda x: x.astype("c8"), "type '<c8'"),
        ("x_test", lambda x: np.where(x > 9, x, np.nan), "a pixel that is NaN"),
        ("x_test", lambda x: x[..., :6], "differ in size"),
        ("y_train", lambda y: y.astype(object), "type '|O'"),
        ("y_train", lambda y: np.eye(3)[y], "one class number for each image"),
        ("y_train", lambda y: y[:5], "5 labels for the 6 images"),
        ("y_test", lambda y: y.astype("i4") - 1, "label 0 is -1"),
        ("y_test", lambda y: y.astype("i4") * 256, "label 1 is 256"),
    ],
)
def test_a_bad_array_is_named_with_its_fault(name, change, fault, tmp_path):
    data = arrays()
    np.savez(tmp_path / "data.npz", **data | {name: change(data[name])})
    result = open_study(tmp_path, tmp_path)
    assert result.returncode == 1
    assert f"data.npz/{name}.npy: " in result.stderr
    assert fault in result.stderr


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda raw: raw[:-99], "data.npz: is cut off"),
        (lambda raw: raw[:300] + bytes([raw[300] ^ 1]) + raw[301:], "wrong checksum"),
        (lambda raw: raw.replace(b"y_test", b"q_test"), "y_test. Its arrays are: data.npz/x_train"),
        (lambda raw: raw.replace(b"x_test", b"Ytrain"), "holds both"),
        (lambda raw: raw.replace(b"(6, 3, 5, 7), }      ", b"(99999999, 3, 5, 7),}"), "4 GiB"),
        (lambda raw: raw.replace(b"(6, 3, 5, 7), }      ", b"(9999999, 3, 5, 7), }"), "checksum"),
    ],
)
def test_a_bad_archive_is_named_with_its_fault(change, fault, tmp_path):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays())
    (tmp_path / "data.npz").write_bytes(change(buffer.getvalue()))
    result = open_study(tmp_path / "data.npz", tmp_path)
    assert result.returncode == 1
    assert "data.npz" in result.stderr
    assert fault in result.stderr
