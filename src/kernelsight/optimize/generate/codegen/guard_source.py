"""The text of the guard that a generated file carries. It imports only torch, since the file stands alone."""

from collections.abc import Callable
from typing import Any

import torch

_DESCRIBED = '''
def described(value, depth=6):
    """A setting in plain values, which are the same in any process."""
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if isinstance(value, torch.Tensor) or hasattr(value, "__callback__"):
        return "a tensor, or a weak reference"
    if not depth or isinstance(value, (torch.nn.Module, torch.device)):
        return type(value).__name__
    if isinstance(value, (dict, list, tuple)):
        return [described(item, depth - 1) for item in (value.items() if isinstance(value, dict) else value)]
    if code := getattr(value, "__code__", None):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        if value.__name__ != "<lambda>":
            return [value.__name__.removesuffix("_original"), described(captured, depth - 1)]
        return described([code.co_code.hex(), code.co_names, code.co_consts, value.__defaults__, captured], depth)
    if hasattr(value, "__name__"):
        return value.__name__
    if hasattr(value, "keywords"):
        return described([value.func, value.args, value.keywords], depth)
    return described(vars(value), depth) if hasattr(value, "__dict__") else repr(value)
'''
_GUARD = '''
class Guard:
    """Gives a call to `fused_forward` if the kernels were written for it, and any other to the model's own code."""

    def __init__(self, layers, tensors, constants=(), variables=(), ties=(), free="sizes", updates=False):
        """All as it was traced.

        layers: Breadth first: the class, the count of layers in it, plain settings, others, and loose tensors.
        tensors: The type and shape of each input and of each tensor of the layers, and strides if they matter.
        constants, variables: The inputs that are no tensors, by position, and this file's variables, by name.
        ties: The pairs of `tensors` that are one.
        free: Whether "sizes" may differ, or only "strides", or "nothing".
        updates: Whether the kernels change buffers.
        """
        self.layers = [(kind, count, plain.items(), *rest) for kind, count, plain, *rest in layers]
        self.tensors, self.constants, self.variables = tensors, dict(constants), dict(variables).items()
        self.ties, self.free, self.updates = ties, free, updates
        self.routes = {}

    def __call__(self, model, *inputs, **named):
        tensors = None if named else self.tensors_of(model, inputs)
        if tensors is None or self.needs_torch(tensors):
            return model.plain_forward(*inputs, **named)
        key = tuple([(type(x), x.dtype, x.device, x.shape, self.free == "nothing" and x.stride()) for x in tensors])
        route = self.routes.get(key)
        if route == "fused":
            return model.fused_forward(*inputs)
        if route is None:
            route = self.routes[key] = self.route_for(key)
        if route == "plain":
            return model.plain_forward(*inputs)
        device = tensors[0].device
        gpus = None if device.type in ("cpu", "meta") else torch.get_device_module(device)
        if gpus is None or (route != "on its device" and gpus.device_count() < 2):
            return self.attempt(model, inputs, key, "fused")
        with gpus.device(device):  # Triton launches on the current one.
            return self.attempt(model, inputs, key, "on its device")

    def tensors_of(self, model, inputs):
        """Those of the call and of the model. None if anything else is not as it was traced."""
        for place, value in self.constants.items():
            if place >= len(inputs) or described(inputs[place]) != value:
                return None
        for name, value in self.variables:
            if described(globals()[name]) != value:
                return None
        layers, found = [model], [x for place, x in enumerate(inputs) if place not in self.constants]
        for layer, (kind, count, plain, others, loose) in zip(layers, self.layers):
            state = layer.__dict__
            inside = state["_modules"]
            if type(layer).__name__ != kind or len(inside) != count or not plain <= state.items():
                return None
            if layer is not model and (state["_forward_hooks"] or state["_forward_pre_hooks"] or "forward" in state):
                return None
            if others and any(described(getattr(layer, name, None)) != value for name, value in others.items()):
                return None
            if inside:
                layers += [each for each in inside.values() if each is not None]
            found += state["_parameters"].values()
            found += state["_buffers"].values()
            if loose:
                found += map(state.get, loose)
        if len(layers) != len(self.layers) or len(found) != len(self.tensors):
            return None
        tensors = []
        for x, traced in zip(found, self.tensors):
            if traced and isinstance(x, torch.Tensor):
                tensors.append(x)
            elif traced or x is not None:
                return None
        return None if self.ties and any(found[i] is not found[j] for i, j in self.ties) else tensors

    def needs_torch(self, tensors):
        """For gradients, autocast, or a transform such as vmap."""
        if torch.is_grad_enabled() and (self.free == "nothing" or any([x.requires_grad for x in tensors])):
            return True
        if torch._C._is_any_autocast_enabled() or torch._C._are_functorch_transforms_active():
            return True
        return torch.autograd.forward_ad._current_level >= 0

    def route_for(self, key):
        route = "traced"
        for (kind, dtype, device, shape, strides), traced in zip(key, filter(None, self.tensors)):
            if kind not in (torch.Tensor, torch.nn.Parameter) or dtype != traced[0] or device != key[0][2]:
                return "plain"
            if len(shape) != len(traced[1]) or (strides and strides != traced[2]):
                return "plain"
            if shape != traced[1] or device.type == "cpu":
                route = "untried"
            # A size of 1 is broadcast. Assertions, which `python -O` drops, check the rest.
            changed = [(old, new) for old, new in zip(traced[1], shape) if old != new]
            if changed and (self.free != "sizes" or not __debug__ or any(old < 2 or not new for old, new in changed)):
                return "plain"
        return route

    def attempt(self, model, inputs, key, route):
        """The first call at other sizes. If a kernel or an operator refuses them, it is undone."""
        untried = self.routes[key] == "untried"
        saved = [(x, x.clone()) for x in model.buffers()] if untried and self.updates else []
        try:
            result = model.fused_forward(*inputs)
        except (AssertionError, RuntimeError, ValueError):
            if not untried:
                raise
        else:
            self.routes[key] = route
            return result
        for x, before in saved:
            x.copy_(before)
        self.routes[key] = "plain"
        return model.plain_forward(*inputs)
'''
GUARD_SOURCES = [_DESCRIBED.strip(), _GUARD.strip()]


def _defined() -> Callable[[Any], Any]:
    namespace: dict[str, Any] = {"torch": torch}
    exec(_DESCRIBED, namespace)
    function: Callable[[Any], Any] = namespace["described"]
    return function


described = _defined()
"""The file's own function, so that what is written and what is compared with it cannot drift apart."""
