"""`diff --html`."""

import subprocess
import sys

import pytest

from kernelsight.analysis.diff import analysed, compare
from kernelsight.core.errors import InputError
from kernelsight.core.progress import silent
from kernelsight.report.html.diff import write_diff_report
from made_up import GEMM, Script, training
from made_up_views import MARKUP, trainer


def write(before, after, path, overwrite=False):
    runs = analysed(before, after, silent, step=None)
    write_diff_report(runs, compare(*runs), path, overwrite=overwrite)
    return path


def cells(page, table):
    """Each row's name, time before and after, and verdict."""
    script = "(rows) => rows.map((row) => [0, 2, 3, 8].map((at) => row.cells[at].textContent))"
    return page.eval_on_selector_all(f"#{table}-changes tbody tr", script)


def first_kernel(page, side):
    """Where it is on the screen."""
    script = """(side) => {
        const { lane: { track }, canvas } = timeline.rows.filter((row) => row.lane.track)[side];
        const box = canvas.getBoundingClientRect();
        return [box.left + timeline.frame.x(track.start[0] + track.duration[0] / 2), box.top + 5];
    }"""
    return page.evaluate(script, side)


def test_two_runs_side_by_side(show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, after = trainer(tmp_path), trainer(tmp_path, gemm_us=200, logs=False, last_kernel="sum_kernel")
    path = write(before, after, tmp_path / "diff.html")
    assert "hunter2" not in path.read_text()
    page = show.file(path)
    assert page.inner_text("#conclusion").endswith("A mean step's kernel time went from 1.15 ms to 950 us (-17.4%).")
    assert page.inner_text("#gone summary").startswith("idle-gap train.py:4")
    assert "if a <b> c" in page.inner_text("#gone code")
    assert sorted(cells(page, "kernel"))[0] == [MARKUP, "50.0 us", "\N{EN DASH}", "gone"]
    assert cells(page, "phase")[0] == ["matmul", "1.00 ms", "800 us", "faster"]
    assert page.locator("img").count() == 0

    page.mouse.click(*first_kernel(page, side=0))
    assert page.inner_text("#kernel-changes [aria-current] td") == GEMM
    page.mouse.move(*first_kernel(page, side=1))
    assert page.inner_text("#tooltip").split("\n") == [GEMM, "200 us", "matmul"]
    start, end = page.evaluate("timeline.view.view")
    page.keyboard.press("w")
    zoomed = page.evaluate("timeline.view.view")
    assert zoomed[1] - zoomed[0] == pytest.approx(0.7 * (end - start), abs=1)
    page.click("text=Only changes beyond noise")
    page.reload()
    page.wait_for_selector("body[data-ready]")
    assert page.evaluate("timeline.view.view") == zoomed
    assert page.inner_text("#kernel-changes [aria-current] td") == GEMM
    assert sorted(verdict for *_, verdict in cells(page, "kernel")) == ["faster", "gone", "new"]

    page.focus("#phase-changes tbody tr")
    page.keyboard.press("Enter")
    assert [name for name, *_ in cells(page, "kernel")] == [GEMM]
    page.keyboard.press("Enter")
    page.fill("#filter", "SUM_ ")
    assert cells(page, "kernel") == [["sum_kernel", "\N{EN DASH}", "50.0 us", "new"]]


def test_runs_with_no_steps_are_shown_whole(tmp_path):
    scripts = Script(), Script()
    for script, us in zip(scripts, (1000, 1002), strict=True):
        script.launch(GEMM, us)
    text = write(*(script.capture() for script in scripts), tmp_path / "diff.html").read_text()
    assert "Each whole run, on one time scale" in text
    assert "which is within noise." in text


def test_only_the_page_of_the_same_runs_is_replaced_unasked(tmp_path):
    slow, fast, path = training().capture(), training(gemm_us=200).capture(), tmp_path / "diff.html"
    first = write(slow, fast, path).read_text()
    assert write(slow, fast, path).read_text() == first
    with pytest.raises(InputError, match="--force"):
        write(fast, slow, path)
    assert path.read_text() == first
    assert write(fast, slow, path, overwrite=True).read_text() != first


def test_the_command_writes_the_page_even_when_the_run_is_slower(tmp_path):
    for name, us in (("a", 200), ("b", 400)):
        training(gemm_us=us, jitter=0).capture().save(tmp_path / f"{name}.ksight")
    arguments = [
        "diff",
        tmp_path / "a.ksight",
        tmp_path / "b.ksight",
        "--html",
        tmp_path / "d.html",
        "--fail-over",
        "5%",
    ]
    assert subprocess.run([sys.executable, "-m", "kernelsight", *arguments], capture_output=True).returncode == 1
    text = (tmp_path / "d.html").read_text()
    assert "kernel time went from 1.30 to 1.90 ms (+46.2%)." in text
    assert str(tmp_path) not in text
