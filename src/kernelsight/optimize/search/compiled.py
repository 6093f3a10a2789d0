"""The backend's search as one candidate: the model's own code, compiled with `backend="kernelsight"`."""

from kernelsight.optimize.generate.codegen.model_file import ModelFile
from kernelsight.optimize.graph import Traced
from kernelsight.optimize.proposers.interface import Proposal

COMPILED = 'torch.compile(backend="kernelsight")'
_ABOUT = """\
It is the model's own code, which is compiled and tuned at its first call on a GPU. Where KernelSight is not
installed, Inductor alone compiles it."""
_COMPILING = """

def compiled_for_inference(forward):
    import functools

    import torch

    is_installed = "kernelsight" in torch.compiler.list_backends()
    compiled = torch.compile(forward, **(dict(backend="kernelsight", options={options}) if is_installed else {{}}))

    @functools.wraps(forward)
    def chosen(self, *inputs, **named):
        is_on_gpu = any(type(x) is torch.Tensor and x.is_cuda for x in inputs)
        return (compiled if is_on_gpu and not torch.is_grad_enabled() else forward)(self, *inputs, **named)

    return chosen


ModelNew.forward = compiled_for_inference(ModelNew.forward)
"""


def compiled(traced: Traced, rewrites: list[str]) -> Proposal:
    """`rewrites` are those that apply to the model. With none, the backend makes none."""
    source = ModelFile(traced.problem, len(traced.inputs)).under(COMPILED, _ABOUT)
    options = {"rewrites": bool(rewrites), "budget": 60}
    return Proposal(source.rstrip("\n") + "\n" + _COMPILING.format(options=options), COMPILED, tuple(rewrites))
