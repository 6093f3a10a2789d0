"""What `pytest --kernelsight` does once it has been asked."""

import gc
import inspect
from collections.abc import Generator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from kernelsight.core.errors import InputError, KernelSightError
from kernelsight.core.extras import require
from kernelsight.core.units import parse_duration
from kernelsight.debug.suite.report import Report
from kernelsight.debug.suite.settings import Settings
from kernelsight.toolchain.interpreter.errors import NotInterpretable

if TYPE_CHECKING:
    from kernelsight.debug.suite.checker import Checker


def start(config: pytest.Config) -> None:
    options, stack = config.known_args_namespace, ExitStack()
    config.add_cleanup(stack.close)
    try:
        require("Checking launches", "torch", "triton")
        limit_s = parse_duration(options.kernelsight_time_limit) / 1e9
        if limit_s <= 0:
            raise InputError("--kernelsight-time-limit must be more than 0.")
        # Under `debug -- pytest`, a checker starts as torch is imported.
        import_module("torch")
        # The hooks come first, to unset TRITON_INTERPRET before Triton loads.
        import_module("kernelsight.toolchain.interpreter.hooks")
        from kernelsight.debug.suite.checker import Checker

        cases = str(Path(options.kernelsight_cases).absolute())
        settings = Settings(str(config.rootpath), cases, options.kernelsight_device, limit_s)
        checker = Checker.running or stack.enter_context(Checker(settings).active())
    except KernelSightError as error:
        raise pytest.UsageError(str(error)) from error
    config.pluginmanager.register(_Plugin(checker), "kernelsight-checker")


class _Plugin:
    def __init__(self, checker: "Checker") -> None:
        self.checker, self.total = checker, Report()
        self.outside = Report()
        """Of the launches that were made as the tests were collected."""

    def pytest_report_header(self) -> str:
        how = "run on the GPU, and copies of them are checked" if self.checker.on_gpu else "run in the CPU interpreter"
        return f"kernelsight: Triton launches {how}"

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.outside.add(self.checker.take())
        # What is imported by now lasts to the end, and the TTIR that piles up would have it walked again and again.
        gc.freeze()
        session.config.add_cleanup(gc.unfreeze)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        function = getattr(item, "function", None)
        self.checker.begin(getattr(inspect.unwrap(function), "__code__", None) if function else None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> Generator[None, Any, Any]:
        report = yield
        stopped = self.checker.stopped
        if call.excinfo and isinstance(call.excinfo.value, NotInterpretable):
            stopped = stopped or str(call.excinfo.value)
            if not self.checker.stopped:
                self.checker.report.skip(f"The rest of {item.nodeid}: {stopped}.")
        # A fault at import has no test of its own, so the first one takes it.
        checked, self.outside = self.outside, Report()
        checked.add(self.checker.take())
        report.kernelsight = checked.to_json()
        if checked.findings and not hasattr(report, "wasxfail"):
            if report.failed:
                report.sections.append(("The test's own failure", report.longreprtext))
            report.outcome, report.longrepr = "failed", checked.faults_text().plain
        elif stopped and call.when != "teardown":
            report.outcome = "skipped"
            report.longrepr = str(item.path), (item.location[1] or 0) + 1, f"Skipped: not checked: {stopped}"
        return report

    def pytest_runtest_logreport(self, report: Any) -> None:
        if stored := getattr(report, "kernelsight", None):
            self.total.add(Report.from_json(stored))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        self.total.add(self.outside)
        terminalreporter.section("kernelsight")
        terminalreporter.write_line(self.total.text().plain)
