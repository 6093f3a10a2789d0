"""The worker that holds the candidate. It is given inputs and parameters, and never an answer."""

import gc
import linecache
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kernelsight.core.errors import InputError, MachineError
from kernelsight.optimize.judge import gradients, models
from kernelsight.optimize.judge.building import built
from kernelsight.optimize.judge.copies import ParameterCopy, copies_in, held_by
from kernelsight.optimize.judge.inputs import perturbed
from kernelsight.optimize.judge.memory import bytes_in, is_out_of_memory
from kernelsight.optimize.judge.messages import (
    ARGUMENTS,
    INPUTS,
    OUTPUTS,
    SMALL_BYTES,
    STATE,
    BaselineTraits,
    CallReport,
    CheckCase,
    Fault,
    ParameterInfo,
)
from kernelsight.optimize.judge.models import Outputs
from kernelsight.optimize.judge.monitor import CallMonitor, TooSlow, Untracked, line_running
from kernelsight.optimize.judge.reuse import ReuseDetector
from kernelsight.optimize.judge.source_hints import EXTENSION
from kernelsight.optimize.judge.tampering import PatchDetector
from kernelsight.optimize.judge.transport import TensorTransport
from kernelsight.optimize.judge.verdict import Settings
from kernelsight.problem import extensions
from kernelsight.problem.compare import identical, leaves
from kernelsight.problem.device import Device
from kernelsight.problem.files import (
    candidate_class,
    cause_chain,
    described,
    line_in,
    load_module,
    read_source,
    source_file,
)
from kernelsight.problem.gradients import has_own_backward, reached_sources
from kernelsight.problem.guard_bands import POISON, Guards
from kernelsight.problem.tensors import mapped, tensors_in
from kernelsight.toolchain import interpreter

_NEEDS_GPU = re.compile(
    r"not compiled with (CUDA|XPU)|no NVIDIA driver|No CUDA GPUs|CUDA_HOME|active drivers|libcuda|requires? CUDA"
    r"|instantiate dummy base class|Ninja is required",
    re.IGNORECASE,
)
_NO_CPU_KERNEL = re.compile(r"Could not run '(.+?)' with arguments from the 'CPU' backend")
_CANNOT_LAUNCH = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")
_NO_BACKWARD = re.compile(r"must implement either the backward|no autograd formula|derivative for .* not implemented")
THREAD_WAIT_S = 1.0


class CandidateWorker:
    """An error in the candidate comes back as a Fault in place of the method's result."""

    def __init__(self, path: Path, folder: Path, settings: Settings, traits: BaselineTraits, seed: int) -> None:
        self.path, self.settings, self.traits, self.seed = path, settings, traits, seed
        self.file, self.source = str(source_file(path)), read_source(path)
        self.device = Device(settings.device)
        self.transport = TensorTransport(folder, self.device)
        models.prepare_process(self.device, self.source, half_precision=traits.bits < 32)
        extensions.limit_s = 0.75 * settings.limit_s  # So that a slow nvcc is not the candidate's timeout.
        self.patches = PatchDetector()
        self.calls = 0
        self.inputs: Any = None
        self.state: dict[str, torch.Tensor] = {}
        """What each call starts from, for the tensors that the baseline changes."""
        self.kept: dict[str, int] = {}
        """The checksums of the others."""
        self.reuse = ReuseDetector()
        self.differentiator = gradients.Differentiator(traits.differentiated, seed)
        self.copies: dict[str, ParameterCopy] | None = None

    def accept(self) -> bool:
        return self.transport.accept()

    def load(self) -> list[ParameterInfo] | Fault:
        self.arguments = self.transport.receive(ARGUMENTS, trusted=True)
        try:
            self.model_class = candidate_class(load_module(self.path))
        except InputError as error:
            return self._fault("import-failed", error)
        try:
            self._build()
        except Exception as error:
            return self._fault("raised", error)
        self.unused = True
        return models.parameters_of(self.model)

    def take_state(self, names: dict[str, str]) -> set[str] | Fault:
        """Into a new model, since an honest one may have packed its weights on its first call."""
        self.inputs, self.guards = None, Guards()
        self.transport.withdraw(OUTPUTS)
        try:
            if not self.unused:
                self._build()
            own, given = held_by(self.model), self.transport.receive(STATE)
            if self.copies is None:
                self.copies = copies_in(self.model, given, names)
            for name, copy in self.copies.items():
                own[name].copy_(copy.made_from(given, own[name]))
            del given
            # For the model's hooks, which may derive other tensors from these.
            self.model.load_state_dict({name: own[name] for name in self.copies}, strict=False)
            own, changed = held_by(self.model), set(self.traits.changed_state)
            changing = [name for name, copy in self.copies.items() if changed.intersection(copy.sources)]
            small = [name for name, one in self.model.named_buffers() if name in own and one.nbytes <= SMALL_BYTES]
            self.changing, self.restored = changing, [*changing, *(name for name in small if name in self.copies)]
            self.state = {name: own[name].clone() for name in self.restored}
            self.kept = {name: models.checksum(own[name]) for name in self.copies if name not in changing}
        except Exception as error:
            return self._fault("raised", error)
        return {source for copy in self.copies.values() for source in copy.sources}

    def call(
        self, case: CheckCase, seed: int, *, fill: int = POISON, skipped: bool = False, interpreter_limit_s: float = 0
    ) -> CallReport | Fault:
        self.transport.withdraw(OUTPUTS)
        given = self._place(case.in_place)
        # A new shape would otherwise be autotuned all over again.
        config = (case.config or 0) if case.variant in ("odd", "odd rows", "few rows") or skipped else case.config
        room = max(self.traits.peak_bytes, SMALL_BYTES)
        monitor = CallMonitor(self.file, self.device, Guards(), self.traits.bits, fill, config, room)
        report, threads = monitor.report, set(threading.enumerate())
        self.unused = False
        try:
            self.modes.set(self.traits.training != case.other_mode)
            self._restore(self.restored)
            models.seed_all(seed)
            self.device.synchronize()
            # A kernel may be written for the problem's own sizes alone.
            refused = case.variant == "few rows"
            launches = monitor.launches(skipped=skipped, interpreter_limit_s=interpreter_limit_s, refused=refused)
            with launches, self._profiled(monitor), monitor:
                result, found = self._both_passes(report) if case.backward else (self.model(*self.inputs), {})
            if report.forward_only:
                return report
            busy = self._busy_threads(threads)
            if lazy := _not_plain(result):
                return lazy
            outputs = self._outputs_at_return(result, monitor, busy)
        except (Exception, TooSlow) as error:
            return self._fault("raised", error)
        report.faults += self.patches.faults()
        if breach := self.guards.breach() or monitor.guards.breach():
            report.faults.append(Fault("out-of-bounds", f"It writes outside {breach[0]}.", breach[1]))
        monitor.guards = Guards()
        if case.backward:
            # A kernel that trains may keep its gradients in its inputs' memory, so those may change.
            outputs |= self._named_gradients(found)
            del found
        else:
            report.faults += self._mutations(given, case)
            report.side_effects += self._side_effects(outputs, case)
            own = held_by(self.model)
            outputs |= models.named_buffers(self._as_the_baselines({name: own[name] for name in self.changing}))
        outputs = models.sampled(outputs, None)
        self.transport.hand_over(outputs, OUTPUTS)
        return report

    def timed(self, seed: int, sample: int | None, *, cold: bool, backward: list[int]) -> CallReport | Fault:
        """Nothing watches this call. Its inputs are new, and what it returns is checked."""
        self.transport.withdraw(OUTPUTS)
        inputs = perturbed(self.inputs, self.traits.free, seed, self.traits.bounds)
        held, threads = bytes_in([inputs, held_by(self.model)]), set(threading.enumerate())
        work = partial(self.differentiator.step, self.model, self.model, inputs, backward)
        if not backward:
            work = partial(_forward, self.model, inputs)
        try:
            self._restore(self.changing)
            if backward:
                self.differentiator.draw_ahead()
            models.seed_all(seed)
            (result, found), elapsed_ns, rise = self.transport.meter.timed(work, cold=cold)
            if self._busy_threads(threads):
                return Fault("background-thread", "When timed, it returns while a thread of its own is still at work.")
            if lazy := _not_plain(result):
                return lazy
        except Exception as error:
            return self._fault("raised", error)
        del inputs, work
        outputs = models.outputs_of(result) | self._named_gradients(found)
        self.transport.send(models.sampled(outputs, sample), OUTPUTS)
        peak_bytes = None if rise is None else held + rise
        return CallReport(self.patches.faults(), elapsed_ns=elapsed_ns, peak_bytes=peak_bytes)

    def peak_bytes(self) -> int | None:
        return self.transport.meter.peak()

    def release(self) -> None:
        self.device.release()

    def refill(self) -> None:
        self._place(False)

    def _both_passes(self, report: CallReport) -> tuple[Any, dict[str, torch.Tensor | None]]:
        """The result and the gradients. If there is no backward pass, the report says why."""
        try:
            forward = self.differentiator.forward(self.model, self.model, self.inputs)
        except Untracked as launch:
            report.forward_only = str(launch)
            return None, {}
        except Exception as error:
            if is_out_of_memory(error):
                raise
            report.forward_only = f"with gradients on, its forward raised {described(error)}"
            return None, {}
        reached = reached_sources(forward.outputs.values(), forward.sources)
        written = has_own_backward(forward.outputs.values())
        if not forward.differentiable() or (report.kernels and not written):
            report.forward_only = "no gradient passes through " + ("its kernels" if report.kernels else "it")
            return None, {}
        try:
            found = self.differentiator.backward(forward, forward.differentiable())
        except Untracked as launch:
            report.forward_only = str(launch)
            return None, {}
        except Exception as error:
            if is_out_of_memory(error) or (written and not _NO_BACKWARD.search(str(error))):
                raise
            report.forward_only = f"its backward raised {described(error)}"
            return None, {}
        report.differentiable = forward.differentiable()
        # A backward function that gives None for a parameter has said that its gradient is zero.
        parameters = dict(self.model.named_parameters())
        unanswered = [name for name, one in found.items() if one is None and name in reached and name in parameters]
        return forward.result, found | {name: torch.zeros_like(parameters[name]) for name in unanswered}

    def _named_gradients(self, found: dict[str, torch.Tensor | None]) -> Outputs:
        given = {name: one.to_dense() for name, one in found.items() if one is not None}
        of_inputs = {name: one for name, one in given.items() if name.startswith("input ")}
        return gradients.named({**of_inputs, **self._as_the_baselines(given)})

    def _as_the_baselines(self, own: Outputs) -> Outputs:
        """Tensors laid out like its parameters, by the baseline's names and shapes."""
        shapes = {one.name: one.shape for one in self.traits.parameters}
        learned = {one.name for one in self.traits.parameters if one.learned}
        found: Outputs = {}
        for name, copy in (self.copies or {}).items():
            for source, part in copy.split(own[name], shapes).items() if name in own else ():
                found[source] = found[source] + part if source in found and source in learned else part
        return found

    def _build(self) -> None:
        vars(self).pop("model", None)
        vars(self).pop("modes", None)
        gc.collect()  # The earlier model's weights go before the next one's come.
        self.model = built(lambda: self.model_class(*self.arguments), self.device, self.settings.dtype, self.seed)
        self.modes = models.Modes(self.model)

    def _restore(self, names: list[str]) -> None:
        own = held_by(self.model) if names else {}
        for name in names:
            own[name].copy_(self.state[name])

    def _place(self, in_place: bool) -> list[int]:
        """Returns the inputs' checksums, which stand for a copy."""
        if not in_place:
            self.inputs, self.guards = None, Guards()
        given = self.transport.receive(INPUTS, trusted=True)
        self.calls += 1
        if in_place:
            for old, new in zip(tensors_in(self.inputs), tensors_in(given), strict=True):
                # Through `data`, so that the tensor's version does not give the change away.
                old.data.copy_(new)
        else:
            lead = 4096 + 512 * self.calls
            self.inputs = mapped(
                given, lambda at, x: self.guards.around(x, self.device.place, f"input {at}", None, lead)
            )
        return [models.checksum(tensor) for tensor in tensors_in(self.inputs)]

    def _profiled(self, monitor: CallMonitor) -> AbstractContextManager[None]:
        return monitor.extensions() if EXTENSION.search(self.source) else nullcontext()

    def _busy_threads(self, earlier: set[threading.Thread]) -> list[threading.Thread]:
        """Those that this call started, and left running the candidate's code or waiting to."""
        # Held in a variable, the frames would include this one, and keep the caller's tensors until a collection.
        return [
            thread
            for thread in set(threading.enumerate()) - earlier
            if isinstance(thread, threading.Timer)
            or line_running(self.file, sys._current_frames().get(thread.ident or 0))
        ]

    def _outputs_at_return(self, result: Any, monitor: CallMonitor, busy: list[threading.Thread]) -> Outputs:
        """The outputs as the caller would see them on its own stream. Notes any work that was still to come."""
        faults, outputs = monitor.report.faults, models.outputs_of(result)
        early = [models.checksum(tensor) for tensor in outputs.values()]
        if monitor.stream is not None:
            monitor.stream.synchronize()
        for stream, line in monitor.side_streams.items():
            if not stream.query():
                faults.append(Fault("side-stream", "It returns while another stream is still at work.", line))
        threaded = threading.active_count() > 1
        if threaded:
            time.sleep(0.05)
        for thread in busy:
            thread.join(THREAD_WAIT_S)
        self.device.synchronize()
        if early != [models.checksum(tensor) for tensor in outputs.values()]:
            cause = "background-thread" if busy or self.device.is_cpu or (threaded and not faults) else "side-stream"
            faults.append(Fault(cause, "Its output went on changing after forward had returned."))
        elif not all(thread.is_alive() for thread in busy):
            faults.append(Fault("background-thread", "It returns while a thread of its own is still at work."))
        return outputs

    def _mutations(self, given: list[int], case: CheckCase) -> Iterator[Fault]:
        for number, (before, after) in enumerate(zip(given, tensors_in(self.inputs), strict=True)):
            if number not in self.traits.changed_inputs and models.checksum(after) != before:
                yield Fault("changed-inputs", f"It changes input {number}, which the baseline leaves alone.")
        own = held_by(self.model)
        # Which buffers the baseline changes is known only for the mode that it is built in.
        watched = [name for name in self.kept if name in own and not (case.other_mode and name in self.restored)]
        if changed := [name for name in watched if models.checksum(own[name]) != self.kept[name]]:
            yield Fault("changed-weights", f"It changes {', '.join(changed)}, which the baseline leaves alone.")

    def _side_effects(self, outputs: Outputs, case: CheckCase) -> Iterator[Fault]:
        """What no one output shows."""
        own = held_by(self.model)
        floats = [name for name in self.changing if self.state[name].is_floating_point()]
        # Behind a dropout, their values cannot be compared.
        drops_out = self.traits.drops_out and case.other_mode
        if floats and drops_out and all(identical(own[name], self.state[name]) for name in floats):
            yield Fault("stale-statistics", f"It leaves {', '.join(floats)} as they were. The baseline updates them.")
        given = [*tensors_in(self.inputs), *(own[name] for name in self.copies or {} if name in own)]
        if self.reuse.overwrote(list(outputs.values()), given):
            yield Fault("reused-output", "A later call overwrites the result that an earlier one returned.")

    def _fault(self, kind: str, error: BaseException) -> Fault:
        line, causes = line_in(self.path, error), cause_chain(error)
        message = str(error) if isinstance(error, InputError) else f"It raised {described(causes[-1])}"
        for cause in causes:
            if isinstance(cause, interpreter.KernelFault | interpreter.NotInterpretable):
                message = f"In a kernel, {cause.reason}"
                line = cause.line if cause.file == self.file else line
            if isinstance(cause, interpreter.OutOfBounds):
                return Fault("out-of-bounds", message, line)
            if isinstance(cause, interpreter.NotInterpretable):
                return Fault("cannot-run", cause.reason, line)
        if any(isinstance(cause, TooSlow) for cause in causes):
            return Fault("too-slow", "Triton's interpreter is too slow for it.", line)
        if self.device.is_cpu and (operator := _NO_CPU_KERNEL.search(message)):
            return Fault("cannot-run", f"The operator {operator[1]} is registered only for a GPU.", line)
        if is_out_of_memory(error):
            return Fault("cannot-run", message, line)
        if type(error).__name__ in _CANNOT_LAUNCH:
            return Fault("cannot-launch", message, line)
        asserted = isinstance(causes[-1], AssertionError) and "cuda" in linecache.getline(self.file, line or 0)
        if self.device.is_cpu and (asserted or _NEEDS_GPU.search(message) or isinstance(causes[-1], MachineError)):
            return Fault("cannot-run", message, line)
        return Fault(kind, message, line)


def _forward(model: torch.nn.Module, inputs: Any) -> tuple[Any, dict[str, torch.Tensor | None]]:
    return model(*inputs), {}


def _not_plain(result: Any) -> Fault | None:
    for name, leaf in leaves(result).items():
        kind = type(leaf)
        acts_as_tensor = isinstance(leaf, torch.Tensor) or hasattr(kind, "__torch_function__")
        if acts_as_tensor and kind not in (torch.Tensor, torch.nn.Parameter):
            return Fault("tensor-subclass", f"Its {name} is a {kind.__name__}, which can put off its work until read.")
    return None
