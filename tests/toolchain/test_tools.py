import os
import sys

import pytest

from kernelsight.core.errors import InputError, MachineError
from kernelsight.toolchain import architectures, tools


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a script named `tool` in a folder, on a machine that has no other CUDA tool."""
    monkeypatch.setattr(tools, "_USUAL_TOOLKITS", (str(tmp_path), "cuda*/bin"))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CUDA_PATH", raising=False)

    def make(folder, body="", release="13.0"):
        path = tmp_path / folder / "tool"
        path.parent.mkdir(parents=True)
        path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo release {release} && exit\n{body}\n')
        path.chmod(0o755)
        return path

    return make


def test_the_users_choice_comes_before_wheels_and_toolkits(install):
    made = [install(folder) for folder in ("path", "home/bin", "site/nvidia/cu13/bin", "cuda-12.8/bin")]
    assert tools.copies("tool") == made


def test_a_relative_folder_on_the_path_is_not_searched(install, tmp_path, monkeypatch):
    monkeypatch.chdir(install("downloads").parent)
    monkeypatch.setenv("PATH", os.pathsep.join([".", "", "../downloads"]))
    with pytest.raises(MachineError, match="tool was not found"):
        tools.copies("tool")


def test_copies_are_tried_from_the_newest_and_its_complaint_is_kept(install, tmp_path):
    install("path", '[ "$1" != bad ] && echo old', release="9.2")
    install("home/bin", '[ "$1" = modern ] && echo new && exit; echo too old >&2; exit 1', release="13.1")
    outcomes = [tools.run_newest("tool", [word], tmp_path) for word in ("modern", "ancient", "bad")]
    assert [(each.succeeded, each.output) for each in outcomes] == [(True, "new\n"), (True, "old\n"), (False, "")]
    assert outcomes[2].complaint == "too old"


def test_a_tool_that_hangs_is_stopped(install):
    with pytest.raises(InputError, match=r"tool did not finish in 0\.1 s"):
        tools.run(install("path", "/bin/sleep 600"), [], None, limit_s=0.1)


def test_a_tool_that_cannot_start_is_a_failure_with_the_reason(tmp_path):
    outcome = tools.run(tmp_path / "absent", [], None)
    assert (outcome.succeeded, outcome.complaint.partition(": ")[2]) == (False, "No such file or directory.")


@pytest.mark.parametrize(
    ("text", "name", "number"),
    [("SM90", "sm_90", 90), ("9.0a", "sm_90a", 90), ("compute_100f", "sm_100f", 100), (" 12.0 ", "sm_120", 120)],
)
def test_architectures_as_people_write_them(text, name, number):
    assert (architectures.normalised(text), architectures.number(name)) == (name, number)


@pytest.mark.parametrize("text", ["", "9", "hopper", "sm_90 -G", "sm_9000"])
def test_what_is_no_architecture(text):
    assert architectures.number(text) == 0
    with pytest.raises(InputError, match="not an architecture"):
        architectures.normalised(text)
