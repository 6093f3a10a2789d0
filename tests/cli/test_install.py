"""The package installs and runs away from this checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the files as they are now, committed or not."""
    folder = tmp_path / "source"
    for name in ("native", "src"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", *arguments, cwd=folder)
    return folder


def installed(folder, requirement, **environment):
    """The command in a new environment, which borrows this one's libraries but not its KernelSight."""
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--no-deps", "--no-cache-dir", requirement, env={**os.environ, **environment})
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "kernelsight" not in entry.name:
            (packages / "borrowed" / entry.name).symlink_to(entry)
    (packages / "borrowed.pth").write_text("borrowed")
    return folder / "bin/kernelsight"


def assert_reports(command, folder):
    report = json.loads(run(command, "demo", "--json", cwd=folder, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}))
    assert report["launches"] > 0
    assert "<canvas" in (folder / "demo.html").read_text()


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_it_records_and_reports_from_an_install(fake, source, how):
    requirement = f"git+{source.as_uri()}"
    if how == "wheel":
        run(sys.executable, "-m", "build", "--outdir", fake.folder / "dist", source)
        [requirement] = (fake.folder / "dist").glob("kernelsight-*-py3-none-linux_*.whl")
    command = installed(fake.folder / "env", requirement)
    shutil.rmtree(source)
    program = fake.script("gpu.init()\ngpu.keep_busy(seconds=0.5)")
    report = json.loads(run(command, "record", "--json", "--", *program, cwd=fake.folder, env=fake.environment))
    assert report["launches"] > 0 and report["counters"]["samples"] > 0
    assert_reports(command, fake.folder)


def test_without_a_compiler_it_installs_and_only_record_is_refused(tmp_path, source):
    command = installed(tmp_path / "env", source, CXX="/bin/false", CC="/bin/false")
    assert_reports(command, tmp_path)
    refused = subprocess.run([command, "record", "--", "true"], capture_output=True, text=True, cwd=tmp_path)
    assert refused.returncode == 3
    assert "compiler" in refused.stderr
