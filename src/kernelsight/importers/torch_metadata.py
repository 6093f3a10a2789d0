"""The few things that are taken from the top level of a PyTorch trace. The rest may name hosts and users."""

import re
from typing import Any

from kernelsight.core.chips import Device
from kernelsight.importers.torch_events import count, parsed

KEYS = ("schemaVersion", "deviceProperties", "computeProperties", "distributedInfo", "baseTimeNanoseconds", "host_name")

_YEAR_2001_NS = 10**18


class Metadata:
    def __init__(self, members: dict[str, bytes]) -> None:
        self._values = {key: parsed(text) for key, text in members.items()}
        listed = self._values.get("deviceProperties") or self._values.get("computeProperties")
        self._devices = {
            count(entry.get("id", position)): _device(entry)
            for position, entry in enumerate(listed if isinstance(listed, list) else ())
            if isinstance(entry, dict)
        }

    @property
    def is_kineto(self) -> bool:
        return "schemaVersion" in self._values or "deviceProperties" in self._values

    @property
    def rank(self) -> int | None:
        info = self._values.get("distributedInfo")
        return count(info.get("rank")) if isinstance(info, dict) else None

    def device(self, number: int) -> Device | None:
        # AMD's events number GPUs after the CPUs, and its properties do not.
        alike = set(self._devices.values())
        return self._devices.get(number) or (alike.pop() if len(alike) == 1 else None)

    def epoch_ns(self, timestamp: int) -> int | None:
        """The Unix time of a time in the trace."""
        if timestamp >= _YEAR_2001_NS:
            return timestamp
        base = count(self._values.get("baseTimeNanoseconds"), 2**62)
        return base + timestamp if base else None

    def title(self, file_name: str) -> str:
        """`tensorboard_trace_handler` names its files HOST_PID.TIME.pt.trace.json."""
        title = re.sub(r"^.*_(?=\d+\.(.*\.)?pt\.trace\.json)", "", file_name)
        if isinstance(host := self._values.get("host_name"), str) and 0 < len(host) < 256:
            for name in (host, host.partition(".")[0]):
                title = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])[-_]?", "", title) if name else title
        return title.lstrip(".").encode(errors="replace").decode()


def _device(entry: dict[str, Any]) -> Device:
    name = entry["name"] if isinstance(entry.get("name"), str) else None
    major, minor = (count(entry.get(f"compute{part.title()}", entry.get(part))) for part in ("major", "minor"))
    # An MI250 says 9.0, which is not the compute capability of an H100.
    is_amd = count(entry.get("warpSize")) == 64 or re.search("AMD|Radeon|Instinct", name or "")
    capability = None if is_amd or major is None or minor is None else (major, minor)
    return Device(name, count(entry.get("numSms", entry.get("multiProcessorCount"))) or None, capability)
