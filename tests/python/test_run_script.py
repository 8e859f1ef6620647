"""scripts/run, with a stand-in for the setup that installs, fetches and builds nothing."""

import os
import shutil
import subprocess

import pytest

from support import ROOT

SETUP = """
set -euo pipefail
build=$(dirname "$0")
need_system_packages() { :; }
need_python() { :; }
configure() { :; }
compile() { :; }
say() { :; }
need_data() { echo fetched; }
"""


@pytest.mark.parametrize(
    ("arguments", "data", "expected"),
    [
        ("", "", "fetched compare"),
        ("train", "", "fetched train"),
        ("train", "mine", "train"),
        ("train --data mine", "", "train --data mine"),
        ("train --data=mine", "", "train --data=mine"),
        ("study --help", "", "study --help"),
        ("-h", "", "-h"),
        ("--version", "", "--version"),
    ],
)
def test_data_is_fetched_only_if_it_will_be_used(tmp_path, arguments, data, expected):
    script = shutil.copy(ROOT / "scripts/run", tmp_path)
    (tmp_path / "setup.sh").write_text(SETUP)
    program = tmp_path / "bin/halfwave"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\necho "$*"\n')
    program.chmod(0o755)
    output = subprocess.check_output(
        ["bash", script, *arguments.split()], env=os.environ | {"HALFWAVE_DATA": data}, text=True
    )
    assert output.split() == expected.split()
