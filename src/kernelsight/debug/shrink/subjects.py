"""Rewrites a case so that `run` and `reference` return its gradients, or what it does in training mode.

The fault is then in an output, and is reduced as any other is.
"""

from kernelsight.debug.result import Gradients, Result
from kernelsight.debug.shrink.gathering import ROOTS
from kernelsight.debug.shrink.listing import Listing

RESERVED = {"run_forward", "reference_forward", "gradients", "trained", "fresh_models"}
_GRADIENTS = '''\
import torch
from torch.utils._pytree import tree_leaves
@torch.enable_grad()
def gradients(forward, inputs):
    """For a random upstream gradient, since ones would hide a term."""
    floats = [torch.is_tensor(x) and x.is_floating_point() and x.element_size() > 1 for x in inputs]
    inputs = [x.detach().requires_grad_() if is_float else x for x, is_float in zip(inputs, floats)]
    returned = [y for y in tree_leaves(forward(*inputs)) if torch.is_tensor(y)]
    outputs = [{outputs}]
    sources = [{sources}]
    generator = torch.Generator("cpu").manual_seed(2)
    upstream = [torch.randn(y.shape, generator=generator, device="cpu").bfloat16().to(y) for y in outputs]
    return torch.autograd.grad(outputs, sources, upstream, allow_unused=True, materialize_grads=True)
def run(*inputs):
    return gradients({ours}, inputs)
def reference(*inputs):
    return gradients({theirs}, inputs)
'''
_MODELS = """\
def fresh_models(inputs):
    return models.__wrapped__(next(x.device for x in inputs if torch.is_tensor(x)))
"""
_TRAINING = '''\
@torch.no_grad()
def trained(number, inputs):
    """A call in training mode, the statistics that it leaves, and a call that uses them."""
    both, again = fresh_models(inputs), [x.clone() if torch.is_tensor(x) else x for x in inputs]
    theirs, ours = (dict(model.named_buffers()) for model in both)
    shared = [name for name, buffer in theirs.items() if name in ours and buffer.is_floating_point()]
    model = both[number]
    first = [y.clone() for y in tree_leaves(model.train()(*inputs)) if torch.is_tensor(y)]
    return first, [model.get_buffer(name).clone() for name in shared], model.eval()(*again)
def run(*inputs):
    return trained(1, inputs)
def reference(*inputs):
    return trained(0, inputs)
'''


def comparing(listing: Listing, result: Result, is_problem: bool) -> Listing:
    """The case, made to return what `debug` was comparing when the fault showed."""
    if result.subject == "output":
        return listing
    if result.gradients:
        glue = _gradients(result.gradients, is_problem)
    else:
        glue = f"from torch.utils._pytree import tree_leaves\n{_TRAINING}"
    listing = listing.renamed("run", "run_forward").renamed("reference", "reference_forward")
    return (listing + Listing.of(_MODELS + glue)).pruned(ROOTS)


def _gradients(which: Gradients, is_problem: bool) -> str:
    sources = [f"inputs[{index}]" for index in which.inputs]
    sources += [f"forward.get_parameter({name!r})" for name in which.parameters]
    return _GRADIENTS.format(
        outputs=", ".join(f"returned[{at}]" for at in which.outputs),
        sources=", ".join(sources),
        ours="fresh_models(inputs)[1]" if is_problem else "run_forward",
        theirs="fresh_models(inputs)[0]" if is_problem else "reference_forward",
    )
