"""A case's gradients, or a model's behaviour in training, made into a case of its own for the same experiments."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import torch

from kernelsight.debug.case import Case
from kernelsight.debug.experiments.failures import is_refusal
from kernelsight.debug.experiments.grading import NamedTensors, named_tensors
from kernelsight.debug.experiments.inputs import copies, input_names
from kernelsight.debug.experiments.trial import Trial
from kernelsight.debug.result import Gradients
from kernelsight.problem.compare import identical, leaves
from kernelsight.problem.files import described
from kernelsight.problem.gradients import gradients_of, has_own_backward, learned_parameters, upstream_gradient
from kernelsight.toolchain.interpreter import KernelFault


def subject_of(case: Case, trial: Trial) -> Case:
    functions: Iterable[Callable[..., Any]]
    if trial.gradients:
        forwards = case.models or (case.run, case.reference, case.exact)
        names = input_names(case)
        functions = (partial(_gradients, forward, names, trial.gradients, trial.upstream) for forward in forwards)
    elif trial.training and case.models:
        functions = (_trained(model, _shared_buffers(case), trial.training) for model in case.models)
    else:
        return case
    run, reference, exact = functions
    return replace(case, run=wraps(case.run)(run), reference=reference, exact=exact)


def gradients_to_check(case: Case, inputs: list[Any], device: str) -> tuple[Gradients | None, list[str]]:
    """Those that both a backward pass of its own and the reference give, and what that leaves unchecked."""
    ours, theirs = case.models[:2] if case.models else (case.run, case.reference)
    names = input_names(case)
    try:
        outputs, sources = _forward(ours, names, copies(inputs, device))
        if not has_own_backward(outputs):
            return None, ["Gradients: it is forward only."]
        wanted, their_sources = _forward(theirs, names, copies(inputs, device))
        pairs = enumerate(zip(outputs, wanted, strict=True))
        positions = tuple(at for at, pair in pairs if all(one.requires_grad for one in pair))
        expected = _backward(wanted, positions, their_sources)
    except KernelFault:  # Some kernels work out gradients in the forward pass. The trial will say where.
        floats = (at for at, one in enumerate(inputs) if _is_differentiable(one))
        return Gradients((0,), tuple(floats)), []
    except Exception as error:
        return None, [f"Gradients: with inputs that require them, the case raises {described(error)}"]
    # Where the reference's is zero throughout, as for rounding, a kernel may pass its own straight through.
    shared = [name for name, one in expected.items() if name in sources and one is not None and one.any()]

    def chosen(among: Collection[str]) -> Gradients:
        indices = (at for at in range(len(inputs)) if _input_name(names, at) in among)
        parameters = (name for name in learned_parameters(theirs) if _parameter_name(name) in among)
        return Gradients(positions, tuple(indices), tuple(parameters))

    try:
        given = _backward(outputs, positions, sources)
    except NotImplementedError:
        return None, ["Gradients: it is forward only."]
    except Exception as error:
        if is_refusal(error):
            return None, [f"Gradients: the backward pass refuses the case, with {described(error)}"]
        return chosen(shared), []  # The trial will say where.
    # A table of cosines or a target needs no gradient. A parameter does, as does an input that was made to.
    marked = {_input_name(names, at) for at, one in enumerate(inputs) if getattr(one, "requires_grad", False)}
    needed = marked | set(map(_parameter_name, learned_parameters(theirs)))
    checked = tuple(name for name in shared if given[name] is not None or name in needed)
    gaps = [f"The gradient of {name}: the backward pass gives none." for name in shared if name not in checked]
    gaps += [
        f"The gradient of {name}: the candidate has no such parameter." for name in expected if name not in sources
    ]
    return (chosen(checked), gaps) if checked else (None, gaps or ["Gradients: the reference has none."])


def differs_in_training(case: Case, inputs: list[Any], device: str) -> tuple[bool, list[str]]:
    """Whether there is anything more to compare in training mode, and what cannot be."""
    if not case.models:
        return False, []
    train = _trained(case.models[1], _shared_buffers(case), "all")
    results = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        try:
            results.append(train(*copies(inputs, device)))
        except Exception as error:
            return False, [f"Training mode: the problem's model raises {described(error)}"]
    if not all(map(identical, results[0].values(), results[1].values())):
        return False, ["Training mode: the problem's model draws random numbers in it."]
    plain = named_tensors(case.reference(*copies(inputs, device)))
    same = all(identical(one, results[0][f"{name} in training"]) for name, one in plain.items())
    return not same or bool(_shared_buffers(case)), []


def _input_name(names: list[str], index: int) -> str:
    return f"`{names[index]}`" if index < len(names) else f"input {index}"


def _parameter_name(name: str) -> str:
    return f"parameter `{name}`"


def _is_differentiable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.element_size() > 1


def _forward(forward: Any, names: list[str], inputs: Iterable[Any]) -> tuple[list[Any], dict[str, torch.Tensor]]:
    """The tensors that it returns, and by name those that they may be differentiated by."""
    given, sources = list(inputs), {_parameter_name(name): one for name, one in learned_parameters(forward).items()}
    for index, value in enumerate(given):
        if _is_differentiable(value):
            given[index] = sources[_input_name(names, index)] = value.detach().requires_grad_()
    with torch.enable_grad():
        output = forward(*given)
    return [one for one in leaves(output).values() if isinstance(one, torch.Tensor)], sources


def _backward(
    outputs: list[Any], positions: tuple[int, ...], sources: dict[str, torch.Tensor], value: float | None = None
) -> dict[str, Any]:
    """The upstream gradients are drawn on the CPU, so that they are the same on every device."""
    upstream = [upstream_gradient(outputs[at].shape, 2 + at, torch.device("cpu")).to(outputs[at]) for at in positions]
    if value is not None:
        upstream = [one.fill_(value) for one in upstream]
    return gradients_of([outputs[at] for at in positions], sources, upstream)


def _gradients(forward: Any, names: list[str], which: Gradients, upstream: float | None, *inputs: Any) -> NamedTensors:
    outputs, sources = _forward(forward, names, inputs)
    found = _backward(outputs, which.outputs, sources, upstream)
    return NamedTensors(
        (f"the gradient of {name}", torch.zeros_like(sources[name]) if found[name] is None else found[name])
        for name in [*(_input_name(names, at) for at in which.inputs), *map(_parameter_name, which.parameters)]
    )


def _shared_buffers(case: Case) -> list[str]:
    """A count of batches is left out: it matters only through the statistics, which are compared."""
    ours, theirs = (dict(model.named_buffers()) for model in (case.models or ())[:2])
    return [name for name, one in theirs.items() if name in ours and one.is_floating_point()]


def _trained(model: Any, buffers: list[str], stage: str) -> Callable[..., NamedTensors]:
    """One call in training mode. With `all`, also the statistics that it leaves, and a call that uses them."""
    start = {name: one.clone() for name, one in model.named_buffers()}

    def call(*inputs: Any) -> NamedTensors:
        again = [one.clone() if isinstance(one, torch.Tensor) else one for one in inputs]
        with torch.no_grad():
            try:
                found = {f"{name} in training": one for name, one in named_tensors(model.train()(*inputs)).items()}
                if stage == "all":
                    found = {name: one.clone() for name, one in found.items()}
                    found |= {f"`{name}` after training": model.get_buffer(name).clone() for name in buffers}
                    found |= {
                        f"{name} after training": one for name, one in named_tensors(model.eval()(*again)).items()
                    }
            finally:
                model.eval()
                for name, one in start.items():
                    model.get_buffer(name).copy_(one)
        return NamedTensors(found)

    return call
