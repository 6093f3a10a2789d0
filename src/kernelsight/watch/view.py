"""Lays readings out as lines of a screen. What matters most comes first, since a small screen cuts the rest."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from kernelsight.core import units
from kernelsight.core.channels import CHANNELS
from kernelsight.core.palette import COLOURS
from kernelsight.core.text import plain
from kernelsight.watch.gpu import HistoryPoint, Reading
from kernelsight.watch.nvml import NvmlStatus
from kernelsight.watch.sample_stats import BUSY, IDLE, WindowStats

_COLOURS = {**COLOURS, BUSY: "green", IDLE: "bright_black"}
_PIPES = {
    channel.name: channel.title for channel in CHANNELS if channel.name not in ("tensor", "dram_read", "dram_write")
}
_VERDICTS = {None: "", IDLE: "unused", "host": "starved by the host"}
_LABEL = 16


def summary(reading: Reading, named: bool = True) -> Text:
    """One line: `GPU 0 NVIDIA H200: 41% matmul, 22% attention, 18% idle; tensor 35%, DRAM 48%; bound by memory`."""
    line = plain(f"GPU {reading.index}" + (f" {reading.name}" if named else "") + ": ")
    line.stylize("bold")
    if figures := reading.figures:
        states = [*[state for state in figures.shares if state != IDLE][:3], IDLE]
        shares = (Text(f"{figures.shares.get(state, 0):.0%} {state}", _COLOURS[state]) for state in states)
        ceilings = [
            f"{title} {figures.channels[name]:.0f}%"
            for name, title in (("tensor", "tensor"), ("dram", "DRAM"))
            if name in figures.channels
        ]
        verdict = _VERDICTS.get(figures.bound, f"bound by {figures.bound}")
        return line + Text(", ").join(shares) + "".join(f"; {part}" for part in (", ".join(ceilings), verdict) if part)
    state = f"no counters ({reading.denial.cause})" if reading.denial else "waiting for samples"
    return line + Text(state, "yellow") + (Text("; ") + _nvml_line(reading.nvml_status) if reading.nvml_status else "")


class View:
    def __init__(self, console: Console, title: str, window_s: float) -> None:
        self._console, self._title, self._window = console, title, units.duration(window_s * 1e9)
        self._levels = "_.-=+*%#" if console.options.ascii_only else "▁▂▃▄▅▆▇█"

    def screen(
        self, gpus: Sequence[tuple[Reading, Sequence[HistoryPoint]]], chosen: int, notes: Sequence[str], status: str
    ) -> Text:
        """Every GPU in a line, and the chosen one in full."""
        width, height = self._console.size
        reading, history = gpus[chosen]
        lines = [summary(reading)]
        if len(gpus) > 1:
            room = max(height // 2 - 1, 1)
            first = min(max(chosen - room // 2, 0), max(len(gpus) - room, 0))
            shown = gpus[first : first + room]
            lines = [Text("> " if one is reading else "  ") + summary(one, named=False) for one, _ in shown]
            lines += [Text(), plain(f"GPU {reading.index} {reading.name}", "bold")]
        if reading.denial:
            lines += self._wrapped(f"No counters, so these are NVML's figures. {reading.denial}", "yellow")
        if reading.nvml_status and reading.figures:
            lines.append(_nvml_line(reading.nvml_status))
        remarks = [line for note in notes for line in self._wrapped(note, "yellow")]
        if reading.figures:
            body = self._counters(reading.figures, history, height - len(lines) - len(remarks) - 2)
        else:
            body = list(self._nvml(reading.nvml_status, history)) if reading.nvml_status else []
        keys = "q quit  s save" + ("  tab next GPU" if len(gpus) > 1 else "")
        if height > 4:
            heading = plain(f"kernelsight watch: {self._title}, last {self._window}", "dim")
            lines = [heading, *lines, *body, *remarks][: height - 1]
            lines += [Text()] * (height - 1 - len(lines)) + [Text(keys + "  ", "dim") + plain(status, "bold")]
        for line in lines:
            line.truncate(width, overflow="crop" if self._console.options.ascii_only else "ellipsis")
        return Text("\n", no_wrap=True).join(lines[:height])

    def _counters(self, figures: WindowStats, history: Sequence[HistoryPoint], room: int) -> list[Text]:
        def channel(name: str, title: str) -> Text:
            if name not in figures.channels:
                return Text(f"{title:<{_LABEL}}not sampled", "dim")
            busy = f"{figures.while_busy[name]:.0f}%" if name in figures.while_busy else "-"
            return self._gauge(title, figures.channels[name], "cyan", f"{busy:>5} ") + self._spark(history, name)

        ceilings = [
            self._heading("Of peak", " busy history"),
            channel("tensor", "Tensor pipe"),
            channel("dram", "DRAM"),
        ]
        shares = [
            self._heading("Of time", f"  +/- {units.counted(figures.bursts, 'burst')}"),
            self._share(figures, BUSY, 1 - figures.idle, IDLE) + self._spark(history, BUSY),
        ]
        phases = [state for state in figures.shares if state not in (BUSY, IDLE)]
        shown = phases[: max(room - len(ceilings) - len(shares) - 2, 1)]
        for phase in shown:
            near = figures.by_state[phase]
            text = "  ".join(f"{n} {near[n.lower()]:3.0f}%" for n in ("tensor", "DRAM") if n.lower() in near)
            shares.append(self._share(figures, phase, figures.shares[phase], phase) + text)
        if rest := phases[len(shown) :]:
            shares.append(self._gauge(f"  {len(rest)} more", 100 * sum(figures.shares[p] for p in rest), "white", ""))
        shares.append(self._share(figures, IDLE, figures.idle, IDLE))
        pipes = [channel(name, title) for name, title in _PIPES.items() if name in figures.channels]
        return [*shares, *ceilings, *pipes[: max(room - len(shares) - len(ceilings), 0)]]

    def _nvml(self, nvml_status: NvmlStatus, history: Sequence[HistoryPoint]) -> Iterator[Text]:
        yield self._heading("NVML", "      history")
        titles = {"utilization": "Utilisation", "memory": "Memory", "power": "Power"}
        for name, percent in nvml_status.percentages().items():
            yield self._gauge(titles[name], percent, "cyan", " " * 6) + self._spark(history, name)
        if nvml_status.throttled is not None:
            yield Text(f"{'Throttling':<{_LABEL}}") + Text(", ".join(nvml_status.throttled) or "none", "bold")

    def _share(self, figures: WindowStats, state: str, share: float, margin_of: str) -> Text:
        margin = f"{100 * figures.margins[margin_of]:.0f}" if margin_of in figures.margins else ""
        title = state if state in (BUSY, IDLE) else f" {state}"
        return self._gauge(title, 100 * share, _COLOURS[state], f"{margin:>5} ")

    @property
    def _bar_width(self) -> int:
        return min(max((self._console.width - 40) // 2, 0), 30)

    def _heading(self, title: str, after: str) -> Text:
        return Text.assemble((f"{title:<{_LABEL + 5 + self._bar_width}}", "bold"), (after, "dim"))

    def _gauge(self, title: str, percent: float, colour: str, after: str) -> Text:
        filled = round(min(max(percent, 0), 100) / 100 * self._bar_width)
        bar = (self._levels[-2] * filled, colour), ("." * (self._bar_width - filled), "bright_black")
        return Text.assemble(f"{title:<{_LABEL}}{percent:3.0f}% ", *bar, after)

    def _spark(self, history: Sequence[HistoryPoint], name: str) -> Text:
        """Newest on the right, on a fixed scale. A blank had no burst."""
        count, line = self._console.width - _LABEL - 11 - self._bar_width, Text()
        for point in list(history)[-count:] if count > 0 else ():
            level = point.levels.get(name)
            mark = " " if level is None else self._levels[min(max(int(level * 0.08), 0), 7)]
            line.append(mark, _COLOURS[point.leader or IDLE] if name == BUSY else "cyan")
        return line

    def _wrapped(self, text: str, style: str) -> list[Text]:
        return list(plain(text, style).wrap(self._console, self._console.width))


def _nvml_line(nvml_status: NvmlStatus) -> Text:
    parts = [Text(f"throttled: {', '.join(nvml_status.throttled)}", "bold red")] if nvml_status.throttled else []
    if nvml_status.utilization is not None:
        parts.append(Text(f"utilisation {nvml_status.utilization:.0%}"))
    if nvml_status.memory_used_bytes is not None and nvml_status.memory_total_bytes:
        parts.append(
            Text(f"{units.size(nvml_status.memory_used_bytes)} of {units.size(nvml_status.memory_total_bytes)}")
        )
    if nvml_status.power_watts is not None:
        limit = f" of {nvml_status.power_limit_watts:.0f}" if nvml_status.power_limit_watts else ""
        parts.append(Text(f"{nvml_status.power_watts:.0f}{limit} W"))
    others = ((nvml_status.temperature_celsius, "C"), (nvml_status.sm_clock_mhz, "MHz"))
    return Text(", ").join([*parts, *(Text(f"{value} {unit}") for value, unit in others if value is not None)])
