"""Serves the latest readings to Prometheus."""

import re
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kernelsight.core.errors import InputError, MachineError
from kernelsight.watch.gpu import Reading
from kernelsight.watch.nvml import THROTTLES
from kernelsight.watch.sample_stats import BOUNDS

LOOPBACK = "127.0.0.1"

# The help text, and the label beside those that name the GPU.
_METRICS = {
    "counters_up": ("Whether the window has samples of the hardware counters.", None),
    "counters_denied": ("Present while counters cannot be had.", "cause"),
    "bound": ("1 for what bounds the GPU in the window, and 0 for the others.", "bound"),
    "time_ratio": ("Share of sampled time in the window: a phase, or busy without a model, and idle.", "phase"),
    "peak_ratio": ("Share of the chip's peak in the window, idle time included.", "channel"),
    "busy_peak_ratio": ("Share of the chip's peak in the window, while busy.", "channel"),
    "sampled_seconds_total": ("Sampled time since the start.", "phase"),
    "lost_bursts_total": ("Bursts that gave no samples.", None),
    "utilization_ratio": ("NVML: share of time in which any kernel ran.", None),
    "memory_used_bytes": ("NVML: memory in use.", None),
    "memory_total_bytes": ("NVML: memory in all.", None),
    "power_watts": ("NVML: power drawn.", None),
    "power_limit_watts": ("NVML: the enforced power limit.", None),
    "temperature_celsius": ("NVML: the chip's temperature.", None),
    "sm_clock_hertz": ("NVML: the SM clock.", None),
    "throttled": ("NVML: whether clocks are held down for this reason.", "reason"),
}


def parse_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise InputError(f"--prometheus {text} is not an address. Write it as 9835, or as HOST:9835.")
    return match[1] or match[2] or LOOPBACK, int(match[3])


class Exporter(Collector):
    def __init__(self, host: str, port: int) -> None:
        self.readings: list[Reading] = []
        """Replaced whole and never changed, since the server's threads read it."""
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            why = getattr(error, "strerror", None) or error
            raise MachineError(f"Cannot serve metrics on {host}:{port}: {why}. Give --prometheus another.") from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._server.server_port}/metrics"

    def collect(self) -> Iterator[Metric]:
        gpus = [([str(one.index), one.uuid or "", one.name], _values(one)) for one in self.readings]
        for name, (text, label) in _METRICS.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"kernelsight_{name}", text, labels=["gpu", "uuid", "name", *filter(None, [label])])
            for identity, values in gpus:
                found = values.get(name)
                for key, value in found.items() if isinstance(found, dict) else [("", found)]:
                    if value is not None:
                        family.add_metric([*identity, key] if label else identity, value)
            if family.samples:
                yield family

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def _values(reading: Reading) -> dict[str, float | dict[str, float] | None]:
    values: dict[str, float | dict[str, float] | None] = {
        "counters_up": reading.figures is not None,
        "counters_denied": {reading.denial.cause: 1} if reading.denial else None,
        "sampled_seconds_total": {state: ns / 1e9 for state, ns in reading.total_ns.items()},
        "lost_bursts_total": reading.lost_bursts,
    }
    if figures := reading.figures:
        values["bound"] = {name: name == figures.bound for name in BOUNDS} if figures.bound else None
        values["time_ratio"] = {state: figures.shares.get(state, 0) for state in reading.total_ns}
        values["peak_ratio"] = {name: percent / 100 for name, percent in figures.channels.items()}
        values["busy_peak_ratio"] = {name: percent / 100 for name, percent in figures.while_busy.items()}
    if nvml_status := reading.nvml_status:
        values |= {
            name: getattr(nvml_status, name) for name in _METRICS if name != "throttled" and hasattr(nvml_status, name)
        }
        values["utilization_ratio"] = nvml_status.utilization
        values["sm_clock_hertz"] = nvml_status.sm_clock_mhz and nvml_status.sm_clock_mhz * 1e6
        if nvml_status.throttled is not None:
            values["throttled"] = {reason: reason in nvml_status.throttled for reason in THROTTLES}
    return values
