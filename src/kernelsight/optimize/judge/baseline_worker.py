"""The worker that holds the baseline. It makes each check's inputs and compares outputs. Its answers never leave it."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kernelsight.core.errors import InputError
from kernelsight.optimize.judge import gradients, models
from kernelsight.optimize.judge import inputs as variants
from kernelsight.optimize.judge.building import LargeDrawnIn, built
from kernelsight.optimize.judge.choices import input_choices
from kernelsight.optimize.judge.grading import agree, graded, kernelbench_passes, not_finite_share
from kernelsight.optimize.judge.memory import bytes_in, raise_if_out_of_memory
from kernelsight.optimize.judge.messages import (
    ARGUMENTS,
    BUFFER,
    GRADIENT,
    INPUTS,
    OUTPUTS,
    SMALL_BYTES,
    STATE,
    BaselineTraits,
    CallReport,
    CheckOutcome,
    Variant,
)
from kernelsight.optimize.judge.models import Answer, Outputs
from kernelsight.optimize.judge.own_error import Run, with_own_errors
from kernelsight.optimize.judge.saved_state import SavedState
from kernelsight.optimize.judge.stock import Stock
from kernelsight.optimize.judge.stock_models import roofline_us, stock_model, stock_settings
from kernelsight.optimize.judge.transport import TensorTransport
from kernelsight.optimize.judge.verdict import Settings
from kernelsight.problem.compare import Allowance, allowance, identical, leaves
from kernelsight.problem.device import Device
from kernelsight.problem.files import EITHER_MODEL, FileError, described, load_problem, read_source
from kernelsight.problem.tensors import mapped, placed, tensors_in

TIMED_GRADIENT_TOLERANCE, TIMED_GRADIENT_MISSES = 0.05, 0.005
"""A rounding that crosses a ReLU's kink moves a gradient far, and among many timed calls some will."""


class BaselineWorker:
    def __init__(self, path: Path, folder: Path, settings: Settings, seed: int) -> None:
        self.path, self.settings, self.seed = path, settings, seed
        self.device = Device(settings.device)
        self.transport = TensorTransport(folder, self.device)
        models.prepare_process(self.device, read_source(path), half_precision=settings.dtype in ("float16", "bfloat16"))
        self.problem = load_problem(path, EITHER_MODEL if settings.triton_baseline else ("Model",))
        self.inputs: Any = None
        self.expected: Outputs = {}
        self.allowed: dict[str, Allowance] = {}
        self._received: Callable[[], Answer] = partial(self.transport.receive_lazily, OUTPUTS)
        self.gradient_errors: dict[str, float] = {}
        self.stock: dict[Stock, Any] = {}
        self.changed_inputs: list[int] | None = None
        self._backward_rise: int | None = None
        self._backward_peak = 0

    def size(self) -> int:
        """Elements in the inputs and parameters, found without allocating them. 0 if that cannot be done."""
        with suppress(InputError), torch.device("meta"):
            tensors = [*tensors_in(self.problem.get_inputs()), *models.state_of(self.problem.build()).values()]
            return sum(tensor.numel() for tensor in tensors)
        return 0

    def start(self, known: BaselineTraits | None = None) -> BaselineTraits:
        """Builds the model and finds how it behaves, unless an earlier worker has."""
        self.model = built(self.problem.build, self.device, self.settings.dtype, self.seed)
        self.modes = models.Modes(self.model)
        self.state = SavedState(self.model)
        models.seed_all(self.seed)
        self._share(self.problem.get_init_inputs(), ARGUMENTS)
        try:
            self.traits = known or self._find_traits()
        except InputError:
            raise
        except Exception as error:
            raise_if_out_of_memory(error)
            raise FileError(self.path, error, "running the baseline") from error
        self.changed_inputs = self.traits.changed_inputs
        self.state.watch(self.traits.changed_state)
        self.differentiator = gradients.Differentiator(self.traits.differentiated, self.seed)
        self.modes.set(self.traits.training)
        self.release()
        return self.traits

    def offer(self) -> bool:
        return self.transport.offer()

    def use_files(self) -> None:
        self.transport.use_files()

    def share_state(self, randomisation: str, matched: list[str]) -> bool:
        """Writes the parameters for the candidate. False if the baseline fails with them randomised in this way."""
        self.inputs, self.expected = None, {}
        models.seed_all(self.seed + 2)
        self.state.load(randomisation, matched)
        if randomisation != "none" and not self._accepts(self._fresh(self.seed)):
            return False
        self.state.restore()
        shared = {*matched, *dict(self.model.named_parameters())}
        state = {name: one for name, one in models.state_of(self.model).items() if name in shared}
        self.transport.send(models.sampled(state, None), STATE)
        return True

    def withdraw(self, name: str) -> None:
        self.transport.withdraw(name)

    def prepare(self, variant: Variant, seed: int, other_mode: bool) -> bool:
        """Makes the inputs and keeps the answer. False if the baseline has no valid inputs of this kind."""
        self.modes.set(self.traits.training != other_mode)
        self.expected = {}
        if variant not in ("nudged", "spliced"):
            self.inputs = None
        choices = input_choices(lambda: self.inputs or self._fresh(seed), variant, seed, self.traits, self._accepts)
        try:
            # `filter` lets go of each choice before the next is made.
            inputs = next(choices if variant == "given" and not other_mode else filter(self._accepts, choices), None)
            if inputs is None:
                self.device.synchronize()
                return False
            choices.close()
            self.inputs, self.case_seed = inputs, seed
            self.expected = self._run(inputs, seed)
        except InputError:
            raise
        except Exception as error:
            raise_if_out_of_memory(error)
            raise FileError(self.path, error, "running the baseline") from error
        self.allowed = self._allowances(self.expected, inputs)
        return True

    def share_inputs(self) -> None:
        self.release()
        self._share(self.inputs, INPUTS)

    def release(self) -> None:
        self.device.release()

    def check(self, *, allclose: bool = False, own_error: bool = True) -> CheckOutcome:
        if not own_error:
            return graded(self._received(), self.expected, self.allowed)
        passes = kernelbench_passes(self._received(), self.expected, self.traits.bits) if allclose else None
        outcome = self._graded(self._received, partial(self._run, seed=self.case_seed), lambda: self.inputs)
        return replace(outcome, allclose=passes)

    def check_gradients(self, positions: list[int]) -> CheckOutcome | str:
        """Of the outputs at these positions. A string says why the baseline has none to compare with."""
        run = partial(self._run_backward, positions=positions, seed=self.case_seed)
        self.expected = {}
        try:
            self.expected = run(self.inputs)
        except Exception as error:
            raise_if_out_of_memory(error)
            return f"its backward pass raised {described(error)}"
        self._backward_peak = max(self._backward_peak, self._peak(self._backward_rise, self.inputs) or 0)
        found = {name: one for name, one in self.expected.items() if name.startswith(GRADIENT)}
        if not found or not_finite_share(found):
            return "its own are not finite" if found else "it has none"
        self.allowed = self._allowances(self.expected, self.inputs)
        return self._graded(self._received, run, lambda: self.inputs)

    def shapes(self) -> str:
        counts = Counter(str(list(tensor.shape)) for tensor in tensors_in(self.inputs))
        return ", ".join(shape if count == 1 else f"{shape} ({count} inputs)" for shape, count in counts.items())

    def peak_bytes(self) -> dict[str, int]:
        """Those of `judge_peak_bytes` that this process has measured."""
        peaks = {"backward": self._backward_peak, "baseline": self.transport.meter.peak()}
        return {name: peak for name, peak in peaks.items() if peak}

    def add_stock(self, stock: Stock, backward: list[int], *, compare: bool) -> bool | str:
        """Whether it was compared, and is within the candidate's tolerance. A string if it fails to run."""
        try:
            self.stock[stock] = stock_model(self.model, stock, self.settings.compiler)

            def answer() -> Outputs:
                self.state.restore()
                models.seed_all(self.case_seed)
                with stock_settings(stock, self.device):
                    result, _ = self._work(self.stock[stock], self._writable(self.inputs), backward)
                pairs = zip(models.outputs_of(result).items(), self.expected.values(), strict=False)
                return {name: got.to(want.dtype) for (name, got), want in pairs}

            if not compare:
                answer()
            run = partial(self._run, seed=self.case_seed)
            passes = compare and self._graded(answer, run, lambda: self.inputs).ok
            self.device.synchronize()
        except Exception as error:
            self.stock.pop(stock, None)
            return described(error)
        return passes

    def roofline_us(self, precision: str | None, split: bool, backward: list[int]) -> float | None:
        def work() -> int:
            results = self._work(self.model, self._writable(self.inputs), backward)
            return bytes_in([self.inputs, dict(self.model.named_parameters()), list(leaves(results).values())])

        self.expected = {}
        own = {8: "float8", 16: "float16", 32: "float32"}.get(self.traits.bits, "float64")
        name = "" if self.device.is_cpu else getattr(torch, self.device.place.type).get_device_name()
        return roofline_us(name, work, precision if precision and precision != "tf32" else own, split)

    def timed(
        self, seed: int, sample: int | None, *, cold: bool, backward: list[int], stock: Stock | None = None
    ) -> CallReport:
        if stock is None:
            self.expected = {}
        model, inputs = self.stock[stock] if stock else self.model, self._perturbed(seed)
        self.state.restore()
        if backward:
            self.differentiator.draw_ahead()
        models.seed_all(seed)
        work = partial(self._work, model, inputs, backward)
        with stock_settings(stock or Stock(), self.device):
            (result, found), elapsed_ns, rise = self.transport.meter.timed(work, cold=cold)
        if stock is None:
            self.expected = self.state.detached(
                models.sampled(models.outputs_of(result) | gradients.named(found), sample)
            )
        return CallReport(elapsed_ns=elapsed_ns, peak_bytes=self._peak(rise, inputs))

    def check_timed(self, seed: int) -> CheckOutcome:
        for name, want in self.expected.items():
            if name.startswith(GRADIENT):
                loose = allowance(want, tolerance=TIMED_GRADIENT_TOLERANCE, inputs=tensors_in(self.inputs))
                own_error = self.gradient_errors.get(name, 0)
                self.allowed[name] = replace(loose, own_error=own_error, own_misses=TIMED_GRADIENT_MISSES)
        return self._graded(self._received, partial(self._run, seed=seed), partial(self._perturbed, seed))

    def _graded(self, got: Callable[[], Answer], run: Run, inputs: Callable[[], Any]) -> CheckOutcome:
        """The baseline's own error is found only when it is needed, and with the candidate's answer out of the way."""
        outcome = graded(got(), self.expected, self.allowed)
        if outcome.ok or outcome.malformed or self.settings.triton_baseline or self.traits.random:
            return outcome
        allowed = with_own_errors(self.allowed, run, self.model, inputs(), self.traits)
        if allowed is None:
            return replace(outcome, uncertain=outcome.slight)
        self.allowed = allowed
        self.gradient_errors |= {name: one.own_error for name, one in allowed.items() if name.startswith(GRADIENT)}
        return graded(got(), self.expected, allowed)

    def _peak(self, rise: int | None, inputs: Any) -> int | None:
        return None if rise is None else rise + bytes_in([inputs, models.state_of(self.model)])

    def _perturbed(self, seed: int) -> Any:
        return variants.perturbed(self.inputs, self.traits.free, seed, self.traits.bounds)

    def _work(self, call: Any, inputs: Any, backward: list[int]) -> tuple[Any, Any]:
        """The result and the gradients."""
        return self.differentiator.step(call, self.model, inputs, backward) if backward else (call(*inputs), {})

    def _share(self, values: Any, name: str) -> None:
        for leaf in leaves(values).values():
            if getattr(leaf, "__module__", None) == self.problem.model_class.__module__:
                raise InputError(f"{self.path}: an argument is defined in this file, which the candidate cannot see.")
        self.transport.send(values, name)

    def _find_traits(self) -> BaselineTraits:
        inputs, built_training = self._fresh(self.seed), self.model.training
        bounds = variants.domains(self.problem, self.model, inputs)
        before = [models.checksum(tensor) for tensor in tensors_in(inputs)]
        first, rise = self.transport.meter.rise(partial(self.model, *inputs))
        first = models.outputs_of(first)
        if not first:
            raise InputError(f"{self.path}: the baseline's forward returns no tensor.")
        self.state.watch(self.state.changed())
        after = [models.checksum(tensor) for tensor in tensors_in(inputs)]
        self.changed_inputs = [number for number, old in enumerate(before) if old != after[number]]
        floats = [number for number, tensor in enumerate(tensors_in(inputs)) if tensor.is_floating_point()]
        widths = [tensor.element_size() * 8 for tensor in tensors_in([inputs, first]) if tensor.is_floating_point()]
        peak_bytes = bytes_in([inputs, models.state_of(self.model)]) + (bytes_in(first) if rise is None else rise)
        del first
        if self.changed_inputs:
            inputs = self._fresh(self.seed)

        random = self._is_random(inputs)
        self.modes.set(False)
        drops_out = random and not self._is_random(inputs)
        training = built_training and not drops_out
        self.modes.set(True)
        random_in_training = random or (not built_training and self._is_random(inputs))
        self.modes.set(training)
        self.expected = self._run(inputs, 0)
        self.traits = BaselineTraits(
            parameters=[],
            training=training,
            drops_out=drops_out,
            random_in_training=random_in_training,
            random=random and not drops_out,
            constant=False,
            not_finite=not_finite_share(self.expected),
            free=list(bounds),
            changed_inputs=self.changed_inputs,
            changed_state=self.state.changing,
            bits=min(widths, default=32),
            bounds={number: interval for number, interval in bounds.items() if interval != variants.ANY},
            differentiated=[number for number in bounds or floats if number not in self.changed_inputs],
            peak_bytes=peak_bytes,
        )
        self.allowed = self._allowances(self.expected, inputs)
        del inputs
        constant = self._is_constant()
        self.expected = {}
        self.state.restore()
        return replace(self.traits, constant=constant, parameters=models.parameters_of(self.model))

    def _is_random(self, inputs: Any) -> bool:
        models.seed_all(1)
        before = self.device.random_state()
        first = self._run(inputs, 1)
        return self.device.random_state() != before and not agree(self._run(inputs, 2), first)

    def _is_constant(self) -> bool:
        """A mean over many elements is the same for any sample of them, so the values are changed as well."""
        own = partial(self._fresh, self.seed)
        if not self.traits.free and all(map(identical, tensors_in(own()), tensors_in(self._fresh(self.seed + 1)))):
            return False

        def other_answer(seed: int) -> Outputs:
            inputs = variants.perturbed(self._fresh(seed), self.traits.free, seed, self.traits.bounds)
            return {name: one for name, one in self._run(inputs, 0).items() if not name.startswith(BUFFER)}

        # One number, such as a loss, may well come out alike twice.
        answers = (partial(other_answer, seed) for seed in range(self.seed + 1, self.seed + 5))
        return all(self._graded(answer, partial(self._run, seed=0), own).ok for answer in answers)

    def _fresh(self, seed: int) -> Any:
        models.seed_all(seed)
        return placed(self._drawn(), self.device.place, self.settings.dtype)

    def _drawn(self) -> Any:
        """On the device, if the problem allows it: a CPU takes seconds to draw each gigabyte."""
        if not self.device.is_cpu:
            with suppress(Exception), self.device.place, LargeDrawnIn(self.settings.dtype):
                return self.problem.get_inputs()
        return self.problem.get_inputs()

    def _accepts(self, inputs: Any) -> bool:
        try:
            return not_finite_share(self._run(inputs, 0)) <= 2 * self.traits.not_finite
        except Exception as error:
            raise_if_out_of_memory(error)
            return False

    def _run(self, inputs: Any, seed: int) -> Outputs:
        """The outputs, and what the call leaves in the buffers that it changes."""
        self.state.restore()
        models.seed_all(seed)
        outputs = self.state.detached(models.outputs_of(self.model(*self._writable(inputs))))
        buffers = dict(self.model.named_buffers())
        return outputs | models.named_buffers({name: buffers[name] for name in self.state.changing if name in buffers})

    def _run_backward(self, inputs: Any, positions: list[int], seed: int) -> Outputs:
        self.state.restore()
        models.seed_all(seed)
        work = partial(self._work, self.model, self._writable(inputs), positions)
        (result, found), self._backward_rise = self.transport.meter.rise(work)
        return self.state.detached(models.outputs_of(result)) | gradients.named(found)

    def _writable(self, inputs: Any) -> Any:
        """A model may change an input for some values only, which a small copy covers cheaply."""
        only = None if bytes_in(inputs) <= SMALL_BYTES else self.changed_inputs
        return mapped(inputs, lambda _, tensor: tensor.clone(), only)

    def _allowances(self, expected: Outputs, inputs: Any) -> dict[str, Allowance]:
        given = tensors_in(inputs)
        tolerance = self.problem.tolerance if self.settings.tolerance is None else self.settings.tolerance
        return {name: allowance(want, None, tolerance, given) for name, want in expected.items()}
