"""Boils what the deep passes measured of each kernel down to what the dataset uses."""

import hashlib
from dataclasses import replace

from kernelsight.analysis.inside.profile import Profile, of_capture
from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Array, Rows
from kernelsight.core.rows import CHANNELS, COALESCING, PREDICATED_ON
from kernelsight.corpus import fingerprint
from kernelsight.corpus.flags import flags_of
from kernelsight.corpus.sass_matrix import raw_counts
from kernelsight.corpus.trace import KernelFacts


def kernel_facts(capture: Capture) -> list[KernelFacts]:
    """One for each of `capture.kernels`. A kernel that was not measured has only the flags of its name and shape."""
    measured = {profile.kernel: profile for profile in of_capture(capture)}
    return [
        facts_of(measured[kernel]) if kernel in measured else KernelFacts(kernel, flags=flags_of(kernel))
        for kernel in capture.kernels
    ]


def facts_of(profile: Profile) -> KernelFacts:
    replayed = {row.name: value for row in CHANNELS if (value := profile.metric(*row.deep)) is not None}
    flags = flags_of(profile.kernel, profile.instructions)
    facts = KernelFacts(profile.kernel, replayed, flags, code_checksum=_checksum(profile))
    if not profile.count("executed").any():
        return facts
    mix = fingerprint.of_code(profile.instructions, profile.count("executed"))
    rows, files = raw_counts(profile)
    return replace(facts, channels=_counted(mix, rows) | replayed, fingerprint=mix, instructions=rows, files=files)


def _counted(mix: Array, rows: Rows) -> dict[str, float]:
    """The instruction mix, and two ratios for a kernel whose replay failed."""
    shares = dict(zip(fingerprint.CLASSES, mix.tolist(), strict=False))
    found = {row.name: sum(shares[name] for name in row.classes) for row in CHANNELS if row.classes}
    if rows.thread_inst_executed_pred_on.any():
        found[PREDICATED_ON.name] = float(rows.thread_inst_executed_pred_on.sum() / rows.inst_executed.sum())
    loads = rows[rows.inst_executed_op_global_ld > 0]
    if loads.sectors_mem_global.any():
        found[COALESCING.name] = float(loads.sectors_mem_global.sum() / loads.inst_executed.sum())
    return found


def _checksum(profile: Profile) -> int | None:
    """Of 48 bits, which JSON holds exactly."""
    code = "\n".join(each.text for each in profile.instructions)
    return int.from_bytes(hashlib.blake2b(code.encode(), digest_size=6).digest()) if code else None
