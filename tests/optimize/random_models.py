"""Draws a problem from a seed, and calls that differ from its trace in one or two ways."""

import contextlib
import copy
import random
from dataclasses import dataclass, field

import torch

TEMPLATE = """\
import torch
import torch.nn.functional as F
from torch import nn

GAIN = 0.75


class Model(nn.Module):
    def __init__(self, width, factor, step):
        super().__init__()
        self.factor, self.step, self.act = factor, step, lambda y: y.tanh() * step
        {layers}

    def forward(self, x, other, scalar):
        {steps}
        return {results}


def get_inputs():
    return [torch.randn{shape}, torch.randn{other}, 2.0]


def get_init_inputs():
    return [{width}, 0.5, 1]
"""
# In these, {a} and {b} are two axes, and {n} a number.
POINTWISE = """F.relu(y); F.gelu(y); F.silu(y); F.mish(y); F.elu(y); F.softplus(y); F.logsigmoid(y); F.hardswish(y)
F.leaky_relu(y, 0.2); F.hardtanh(y); F.softshrink(y); F.selu(y); F.hardsigmoid(y); F.gelu(y, approximate="tanh")
y.tanh(); y.sigmoid(); y.abs().log1p(); y.clamp(max=2).expm1(); y.clamp(min={n}); y * y; {n} - y; (y * y + 1).rsqrt()
y + other; y * other; y - x; torch.min(y, other); y * (other > 0); torch.where(other > 0, y, {n}); y.add_(1)
F.dropout(y, 0.5, self.training); y.float(); y * torch.tensor(1.5); torch.max(y, -y); y.clone()"""
SETTINGS = "y * scalar; y + scalar; y * self.factor; y / self.step**0.5; self.act(y); y * GAIN"
ALONG = """y.sum({a}); y.mean({a}, keepdim=True); y.amax({a}); y.amin(({a}, {b})); y.max({a}, keepdim=True)[0]
y.min({a})[0]; y.logsumexp({a}); y.softmax({a}); y.log_softmax({a}); y.norm(dim={a}); y - y.amax({a}, True); y.max()
y.cumsum({a}); y.tanh().cumprod({a}); y.flip({a}).cumsum({a}).flip({a}); y.flip({b}).cumsum({a}); y.mean(({a}, {b}))
F.normalize(y, dim={a}); F.layer_norm(y, y.shape[-1:]); F.rms_norm(y, y.shape[-1:], eps=0.1)"""
SHAPING = """y.transpose({a}, {b}); y.unsqueeze({a}); y.squeeze({a}); y.squeeze(); y.flatten(1); y.contiguous()
y.reshape(y.size(0), -1); y.reshape(x.shape[0], -1, 1); y.reshape(-1, {last}); y.reshape(y.shape); y / y.size({a})
y[..., :{last}]; y[:, : len(y)]; y[:, :: self.step]; y.chunk(2, {a})[-1]; sum(y.unbind(0)); torch.cat([y, y], {a})
y * 2 if y.shape[0] > {first} else y; y + 1 if y.is_contiguous() else y; y.relu() if scalar > 3 else y
F.max_pool1d(y, 2); F.avg_pool1d(y, 3, self.step, 1); F.max_pool2d(y, 3, 2, 1); F.adaptive_avg_pool2d(y, 1)
F.avg_pool2d(y, 2, padding=1, count_include_pad=False); F.adaptive_max_pool2d(y, 1); F.interpolate(y, scale_factor=2)"""
PRODUCTS = """y @ y.mT; y.mT @ x; y @ other.mT; (y @ x.mT * 0.3).softmax(-1) @ x; (y @ x.mT).relu() @ x + other
F.scaled_dot_product_attention(y, x, x); F.scaled_dot_product_attention(y, other, other)"""
LOSSES = """F.mse_loss(y, x, reduction={r}); F.l1_loss(y, x); F.smooth_l1_loss(y, x, beta=0.5, reduction={r})
F.huber_loss(y, x, delta=1.5); F.kl_div(y, x.relu(), reduction="batchmean"); F.kl_div(y, x, reduction={r})
F.kl_div(y, x, reduction={r}, log_target=True); F.triplet_margin_loss(y, x, other, swap=True, reduction={r})
F.cross_entropy(y, x.argmax(1), ignore_index=1, reduction={r}); (1 - y * x).clamp(min=0).mean()"""
# {c} is the size of the second axis and {l} of the last. Each is `width` where it has that value.
LAYERS = """nn.Linear({l}, {l}); nn.Linear({l}, 16, bias=False); nn.Linear({l}, {l}); nn.LayerNorm({l})
nn.RMSNorm({l}, 0.1); nn.Conv1d({c}, 4, 3, step, 1); nn.Conv2d({c}, {c}, 3, padding=1); nn.Conv2d({c}, 6, 2, step)
nn.ConvTranspose2d({c}, 3, 2, 2); nn.BatchNorm1d({c}); nn.BatchNorm2d({c}, momentum=factor); nn.GroupNorm(2, {c})
nn.BatchNorm2d({c}).eval(); nn.GroupNorm(step, {c}, 0.1); nn.InstanceNorm2d({c}, affine=True); nn.Dropout(0.25)
nn.InstanceNorm1d({c}, track_running_stats=True); nn.LeakyReLU(factor); nn.MaxPool1d(2, step); nn.Softmax(step)"""
KINDS = [*[POINTWISE, LAYERS] * 3, *[SETTINGS, ALONG, SHAPING, PRODUCTS] * 2, LOSSES]


def problem_text(draw):
    """Each step is tried on real tensors, and kept if torch takes it."""
    rank = draw.choice([2, 2, 3, 3, 4])
    sizes = [1, 2, 3, 4, 6, 8, 8, 9, 16] if rank > 2 else [1, 3, 8, 9, 16, 16, 24, 40, 150, 300]
    shape = tuple(draw.choice(sizes) for _ in range(rank))
    other = tuple(size if draw.random() < 0.7 else 1 for size in shape[draw.random() < 0.2 :])
    width = draw.choice([shape[1], shape[-1]])
    layers, steps = [], ["y = x"]

    def text(results="y"):
        lines = {"layers": "\n        ".join(layers), "steps": "\n        ".join(steps)}
        return TEMPLATE.format(**lines, results=results, shape=f"({shape})", other=f"({other})", width=width)

    y, wanted = torch.empty(shape), draw.randint(2, 6)
    while len(steps) <= wanted and y.dim():
        kind, named = draw.choice(KINDS), [size if size != width else "width" for size in y.shape]
        step = draw.choice(kind.replace("\n", "; ").split("; ")).format(
            **dict(zip("ab", draw.sample(range(-1, y.dim()), 2), strict=True)),
            n=draw.choice([-1, 0.5, 2]),
            r=draw.choice(['"none"', '"mean"', '"sum"']),
            first=len(y),
            last=y.shape[-1],
            c=named[:2][-1],
            l=named[-1],
        )
        before = list(layers), list(steps)
        if kind is LAYERS:
            layers.append(f"self.layer{len(layers)} = {step}")
            step = f"self.layer{len(layers) - 1}(y)"
        steps.append(f"y = y{len(steps)} = {step}")
        try:
            names = {}
            exec(text(), names)
            result = names["Model"](*names["get_init_inputs"]())(*names["get_inputs"]())
            assert 0 < result.numel() < 100_000
            y = result
        except (RuntimeError, ValueError, IndexError, AssertionError, TypeError):
            layers, steps = before
    return text(draw.choice(["y", "y", "y", f"y, y{draw.randrange(1, len(steps))}"]))


@dataclass
class Call:
    inputs: list
    settings: list
    dtype: torch.dtype
    gradients: bool = False
    autocast: bool = False
    edits: list = field(default_factory=list)
    """Each takes a model and its file's variables."""

    def run(self, model_class, variables, state=None, dtype=None):
        """The results, the inputs and buffers afterwards, and any gradients. Also the state that it began with."""
        torch.manual_seed(0)
        model = model_class(*self.settings).to(self.dtype)
        if state is None:
            for parameter in model.parameters():
                parameter.data.normal_(std=parameter[0].numel() ** -0.5)
            state = copy.deepcopy(model.state_dict())
        model.load_state_dict(state)
        model.to(dtype)
        variables["GAIN"] = 0.75
        for edit in self.edits:
            edit(model, variables)
        inputs = [x.to(dtype or x.dtype, copy=True) if torch.is_tensor(x) else x for x in self.inputs]
        source = inputs[1].requires_grad_(self.gradients)
        torch.manual_seed(1)
        casting = torch.autocast("cpu") if self.autocast else contextlib.nullcontext()
        with torch.set_grad_enabled(self.gradients), casting:
            result = model(*inputs)
            results = [torch.as_tensor(each) for each in (result if isinstance(result, tuple) else [result])]
            if any(each.requires_grad for each in results):
                sum(each.sum() for each in results).backward()
        gradients = [each.grad for each in (source, *model.parameters())]
        return [*results, *inputs[:2], *model.buffers(), *gradients], state


def _resized(call, draw, old, new):
    """Every axis of that size, or only the one at some position."""
    place = draw.choice([None, -draw.randint(1, call.inputs[0].dim())])
    for at, x in enumerate(call.inputs[:2]):
        shape = [new if size == old and place in (None, axis) else size for axis, size in enumerate(x.shape, -x.dim())]
        call.inputs[at] = torch.randn(shape).to(x.dtype)


def other_size(call, draw):
    old = draw.choice(call.inputs[0].shape or [1])
    _resized(call, draw, old, draw.choice([0, 1, 2, old + 1, old + 1, 2 * old, 2 * old, 5, 11]))


def other_width(call, draw):
    old = call.settings[0]
    call.settings[0] = draw.choice([old + 2, 2 * old, 4])
    _resized(call, draw, old, call.settings[0])


def other_broadcast(call, draw):
    shape = [draw.choice([size, 1]) for size in call.inputs[0].shape]
    call.inputs[1] = torch.randn(shape[draw.random() < 0.2 :]).to(call.dtype)


def other_strides(call, draw):
    call.inputs[0] = call.inputs[0].transpose(0, -1).contiguous().transpose(0, -1)


def other_dtype(call, draw):
    dtype = draw.choice([torch.float32, torch.float64, torch.bfloat16])
    call.dtype = draw.choice([dtype, dtype, call.dtype])
    call.inputs[:2] = call.inputs[0].to(call.dtype), call.inputs[1].to(dtype)


def other_scalar(call, draw):
    call.inputs[2] = draw.choice([5.0, 2, -2.0, torch.tensor(3.0)])


def other_setting(call, draw):
    call.settings[1:] = draw.choice([(0.25, 1), (0.5, 2)])


def not_finite(call, draw):
    x = call.inputs[draw.random() < 0.2]
    value = float(draw.choice(["nan", "inf", "-inf"]))
    if x.numel():
        index = tuple(draw.randrange(size) for size in x.shape)
        x[index[: draw.choice([None, None, -1])]] = value


def with_gradients(call, draw):
    call.gradients = True


def with_autocast(call, draw):
    call.autocast = True


def edited(call, draw):
    def hooked(model, variables):
        for layer in model.children():
            layer.register_forward_hook(lambda layer, inputs, y: y + 1)

    edits = [
        lambda model, variables: model.eval(),
        lambda model, variables: setattr(model, "factor", 3.0),
        lambda model, variables: setattr(model, "act", torch.sin),
        lambda model, variables: setattr(model, "layer0", torch.nn.Identity()),
        lambda model, variables: variables.update(GAIN=2.0),
        hooked,
    ]
    call.edits.append(draw.choice(edits))


CHANGES = [other_size, other_size, other_size, other_width, other_broadcast, other_strides, other_dtype, other_scalar]
CHANGES += [other_setting, not_finite, not_finite, not_finite, with_gradients, with_autocast, edited]


def calls(problem, dtype, draw: random.Random):
    """The traced call first. Each comes with the names of its changes."""
    for changes in [[], *([change] for change in CHANGES), *(draw.sample(CHANGES, 2) for _ in range(2))]:
        torch.manual_seed(draw.getrandbits(31))
        inputs = [x.to(dtype) if torch.is_tensor(x) else x for x in problem.get_inputs()]
        call = Call(inputs, list(problem.get_init_inputs()), dtype)
        for change in changes:
            change(call, draw)
        yield [change.__name__ for change in changes], call
