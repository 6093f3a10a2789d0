"""Everyday jobs in the HTML report, from end to end, in Chromium and in Firefox."""

from pathlib import Path

import numpy as np
import pytest

import kernelsight
from kernelsight.capture.intervals import Intervals
from kernelsight.core.units import duration
from made_up import GEMM, RELU, Script
from pages import column, details, is_uncovered, lane, point_at, position, selected, view
from rig import DEMO, Rig

PAIRS = Path(__file__).parents[1] / "fixtures/h200/pairs.ksight"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    capture, path = kernelsight.load(DEMO), tmp_path_factory.mktemp("demo") / "demo.html"
    kernelsight.write_html(capture, path)
    return capture, kernelsight.summarize(capture), path


@pytest.fixture(scope="module")
def deep_page(tmp_path_factory):
    path = tmp_path_factory.mktemp("deep") / "deep.html"
    kernelsight.write_html(PAIRS, path)
    return path


@pytest.fixture(scope="module")
def sass_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sass")
    assert Rig(folder, {}).cli("sass", PAIRS, "--top", "2", "--html", "sass.html").returncode == 0
    return folder / "sass.html"


def spans_of(capture, name):
    """A kernel's launches as starts and ends, in order."""
    launches = capture.numbers("launches", "start", "duration", "kernel")
    own = launches[np.array([kernel.name == name for kernel in capture.kernels])[launches.kernel]]
    return np.column_stack([own.start, own.end]).tolist()


def test_select_a_kernel_read_it_and_step_among_its_launches(show, demo):
    capture, summary, path = demo
    spans = spans_of(capture, summary.kernels[0].name)
    by_length = sorted(spans, key=lambda span: span[0] - span[1])
    start, end = by_length[0]
    page = show.file(path, f"#view={start - 10**6},{end + 10**6}")
    page.mouse.click(*position(page, "stream 7", (start + end) / 2))
    page.mouse.move(0, 0)
    facts = details(page)
    assert page.inner_text("#details h2") == summary.kernels[0].short_name
    assert facts["Time"]["Duration"] == f"{duration(end - start)} ({end - start:,} ns)"
    assert facts["Time"]["Start"] == f"{start / 1e9:.9f} s"
    assert (facts["Launch"]["Grid"], facts["Launch"]["Block"]) == ("64x1x1", "512x1x1")
    assert facts["Operator"]["Call"].startswith("aten::native_batch_norm_backward(bfloat16[128x64x112x112]")
    # It reads two tensors of that shape, and writes one.
    assert facts["Efficiency, by the cost model"]["Traffic"].endswith(f"of {3 * 128 * 64 * 112 * 112 * 2 / 1e6:.0f} MB")
    assert facts["Counters, inferred from other launches"]["Tensor pipe"] == "about 0%"
    assert "resnet.py:42 forward" in facts["Stack of its forward pass, innermost first"]

    page.evaluate("() => { navigator.clipboard.writeText = async (text) => { window.copied = text; }; }")
    page.click("#details >> text=Copy")
    assert "\n  Grid: 64x1x1\n" in page.evaluate("copied")

    page.click("#details >> text=Its launch")
    launches, calls = capture.table("launches").to_pydict(), capture.numbers("launches", "start", "call_start")
    called = int(calls.call_start[launches["start"].index(start)])
    x, _ = position(page, "stream 7", called)
    tail = page.locator("#arrow circle").bounding_box()
    assert view(page)[0] < called and tail["x"] + tail["width"] / 2 == pytest.approx(x, abs=2)

    page.click("#to-next")
    assert selected(page) == spans[spans.index([start, end]) + 1]
    page.keyboard.press("l")
    assert selected(page) == by_length[0]
    page.keyboard.press("k")
    assert selected(page) == by_length[1]
    step = np.searchsorted(summary.steps.start_edges, by_length[1][0])
    page.click("#show-step")
    assert selected(page) == [summary.steps.start_edges[step], summary.steps.end_edges[step]]
    assert page.inner_text("#details h2") == f"step {step}"

    page.click("#show-path")
    part = max(summary.verdict.path, key=lambda part: part.end_ns - part.start_ns)
    assert point_at(page, "critical path", (part.start_ns + part.end_ns) / 2).startswith(part.part)
    page.click("#tab-memory")
    page.click("#table tbody tr")
    assert details(page)["Memory at its highest"]["GPU 0"].startswith("1.82 GB allocated")


def test_a_stretch_has_its_busy_time_and_narrows_the_tables_and_the_address_keeps_it(show, demo):
    capture, summary, path = demo
    edges = summary.steps.start_edges
    page = show.file(path, f"#view={edges[10]},{edges[13]}")
    whole = column(page, "Launches")
    page.mouse.move(*position(page, "Phases", edges[11]))
    page.keyboard.down("Shift")
    page.mouse.down()
    page.mouse.move(*position(page, "Phases", edges[12]), steps=2)
    page.mouse.up()
    page.keyboard.up("Shift")
    start, end = page.evaluate("page.stretch")
    assert [start, end] == pytest.approx(edges[11:13], abs=200_000)

    work = [capture.numbers(table, "start", "duration") for table in ("launches", "transfers")]
    starts, ends = (np.concatenate([getattr(rows, side) for rows in work]) for side in ("start", "end"))
    order = np.argsort(starts)
    busy = int(np.diff(Intervals(starts[order], ends[order]).merged().time_before(np.array([start, end])))[0])
    facts = details(page)["GPU 0"]
    assert (facts["Busy"].split(" (")[0], facts["Idle"].split(" (")[0]) == (
        duration(busy),
        duration(end - start - busy),
    )
    inside = [
        min(b, end) - max(a, start) for a, b in spans_of(capture, summary.kernels[0].name) if a < end and b > start
    ]
    assert (column(page, "Launches")[0], column(page, "Time")[0]) == (str(len(inside)), duration(sum(inside)))

    page.click("#tab-operators")
    page.fill("#filter", "batch_norm")
    page.click("th button:text-is('Operator')")
    names = ["aten::native_batch_norm", "aten::native_batch_norm_backward"]
    assert column(page, 1) == names
    before = (view(page), column(page, "Time"), page.inner_text("#details"))
    page.reload()
    page.wait_for_selector("body[data-ready]")
    assert (view(page), column(page, "Time"), page.inner_text("#details")) == before
    assert page.input_value("#filter") == "batch_norm"

    page.evaluate("history.go(-4)")
    page.wait_for_selector("#details", state="hidden")
    assert (column(page, "Launches"), page.input_value("#filter")) == (whole, "")
    page.evaluate("history.go(4)")
    page.wait_for_selector("#clear-filter")
    assert column(page, 1) == names


def test_a_finding_opens_on_its_own_kernels_operators_and_lines(show, demo):
    _, summary, path = demo
    number = [finding.id for finding in summary.findings].index("layout-conversion")
    page, finding, card = show.file(path), summary.findings[number], f"#finding-{number}"
    page.click(f"{card} >> text=Show")
    assert selected(page) == [finding.place.start_ns, finding.place.end_ns]
    own = {kernel.short_name for kernel in summary.kernels if kernel.name in finding.evidence["kernels"]}
    assert set(column(page, 1)) == own and len(own) < len(summary.kernels)
    page.click(f"{card} button:text-is('Operators')")
    assert "aten::native_batch_norm_backward" in column(page, 1)
    assert not any("pool" in name for name in column(page, 1))
    page.click(f"{card} button:text-is('Lines')")
    assert set(column(page, 1)) == {f"{Path(file).name}:{line}" for file, line in finding.evidence["lines"]}
    page.click("#clear-only")
    assert len(column(page, 1)) > len(finding.evidence["lines"])

    page.click("#tab-gaps")
    assert column(page, "During")[0] == "steady state" and "start-up" in column(page, "During")
    page.click("#table tbody tr")
    steady = next(gap for gap in summary.gaps if gap.cause != "start_up")
    assert details(page)["Why"]["The host was in"] == steady.description


def test_everything_works_by_keyboard_with_a_visible_focus(show):
    script = Script()
    for us in (100, 300, 200):
        with script.range("layer"):
            script.launch(GEMM, us)
            script.launch(RELU, 50)
            script.wait(1000)
    page = show(script.capture())

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")

    def tab_to(selector):
        for _ in range(60):
            press("Tab")
            outline, has_arrived = page.evaluate(
                """(selector) => {
                    const focused = document.activeElement;
                    const { outlineStyle } = getComputedStyle(focused.querySelector(".title") ?? focused);
                    return [outlineStyle, focused.matches(selector)];
                }""",
                selector,
            )
            assert outline == "solid"
            if has_arrived:
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to(".lane[aria-label='stream 7']")
    press("ArrowRight")
    assert selected(page) == [5_000, 105_000]
    press("Shift+ArrowRight", "Shift+ArrowRight")
    assert page.evaluate("page.stretch") == [5_000, 1_315_000] and column(page, "Launches") == ["2", "1"]
    press("Escape", "Escape")
    assert page.is_hidden("#details") and column(page, "Launches") == ["3", "3"]
    assert press("ArrowUp", "ArrowRight") == "Phases" and "here" in page.inner_text("#tooltip")
    assert press("End", "Enter") == "ranges"
    assert details(page)["Launched from this thread"]["GPU time"] == "150 us"
    press("ArrowUp", "Enter")
    assert lane(page, "ranges").count() == 0

    width = np.ptp(view(page))
    press("w")
    assert np.ptp(view(page)) == pytest.approx(0.7 * width, abs=2)
    tab_to("#details-body")
    tab_to("#tab-kernels")
    assert press("ArrowRight", "Enter") == "Phases" and column(page, 1) == ["matmul", "activation"]
    tab_to("th button")
    assert press("Enter") == "Phase" and column(page, 1) == ["activation", "matmul"]
    tab_to("#table tbody tr")
    assert press("ArrowDown", "Enter").startswith("matmul") and selected(page) == [1_015_000, 1_315_000]
    press("/", "r", "e", "l", "u", "Space")
    assert column(page, 1) == ["activation"]


def test_the_wheel_scrolls_and_nothing_goes_stale(show, demo):
    show.page.set_viewport_size({"width": 1024, "height": 1100})
    page = show.file(demo[2])
    first, last = view(page)
    middle = first + (last - first) // 3
    before = point_at(page, "Phases", middle)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -600)
    page.keyboard.up("Control")
    page.wait_for_function("(text) => document.getElementById('tooltip').innerText !== text", arg=before)
    start, end = view(page)
    assert end - start < (last - first) / 2 and (middle - start) / (end - start) == pytest.approx(1 / 3, abs=0.02)
    page.mouse.down()
    point_at(page, "Phases", middle - (end - start) / 4)
    page.mouse.up()
    assert view(page)[0] - start == pytest.approx((end - start) / 4, rel=0.02)

    panned = view(page)
    page.mouse.wheel(0, 200)
    page.wait_for_function("() => scrollY > 0 && document.getElementById('tooltip').hidden")
    assert view(page) == panned

    page.click("#show-step")
    page.wait_for_selector("#selection-band")
    page.click("#show-burst")
    page.wait_for_selector("#selection-band", state="hidden")
    names = page.locator("#table td.name div").evaluate_all(
        "(all) => all.map((name) => name.scrollHeight - name.clientHeight)"
    )
    titles = page.locator(".lane .title").evaluate_all(
        "(all) => all.map((title) => title.scrollWidth - title.clientWidth)"
    )
    assert set(names) == set(titles) == {0}, "Some are cut short"


def test_with_eight_ranks_a_jump_lands_on_the_screen(show, tmp_path):
    (tmp_path / "ranks").mkdir()
    for rank in range(8):
        script = Script(rank=rank)
        script.builder.manifest.ordinals[0] = rank
        for _ in range(3):
            with script.range("forward"):
                script.launch(GEMM, 900 if rank == 6 else 100)
        script.capture().save(tmp_path / f"ranks/rank{rank}.ksight")
    show.page.set_viewport_size({"width": 1024, "height": 768})
    page = show(tmp_path / "ranks", "#folds=g6")
    assert page.locator(".lane[aria-label=ranges]").count() == 8
    page.click("#table tbody tr")
    assert details(page)["Time"]["On"] == "rank 6, stream 7"
    assert is_uncovered(lane(page, "stream 7", 6)) and is_uncovered(page.locator("#axis"))
    page.click("#tab-ranks")
    page.click("#table tbody tr:has-text('rank 2')")
    assert details(page)["Time"]["On"] == "rank 2, stream 7" and is_uncovered(lane(page, "stream 7", 2))


def test_the_code_view_marks_the_blamed_instruction_and_leads_back(show, deep_page):
    page = show.file(deep_page)
    page.click("button[data-id=register-spill]")
    assert page.locator("#sass .chosen").count() > 100
    blamed = page.locator("#sass .blamed")
    assert "STL" in blamed.inner_text() and is_uncovered(blamed)
    page.click("#sass >> text=Back to the finding")
    card = page.locator("#findings .finding:focus")
    assert "register-spill" in card.inner_text() and is_uncovered(card)
    page.click("button[data-id=low-occupancy]")
    assert "__shared__" in page.inner_text("#source .blamed"), "A finding about a declaration blames a line"
    page.click("#clear-only")
    page.click("#table tbody tr:has-text('rmsnorm_planted')")
    assert page.locator("#code option:checked").inner_text().startswith("rmsnorm_planted")


def test_the_page_of_sass_keeps_its_kernel_in_the_address(show, sass_page):
    page = show.file(sass_page, "#code=1&at=sass:2")
    assert page.locator("#code select").evaluate("(select) => select.selectedIndex") == 1
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert page.inner_text("#sass tr[aria-current] td") == "0030" and page.url.endswith("#code=1&at=sass:3")
