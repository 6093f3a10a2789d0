"""Each change gives the model's results and gradients, and leaves alone what it would alter."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from kernelsight.optimize.backend.captured import Captured
from kernelsight.optimize.backend.changes import activations, attention, changed, depthwise, folding, layout, loss
from kernelsight.optimize.backend.editing import signature
from kernelsight.toolchain import interpreter


def notes_of(change, function, *inputs, choose=lambda module: {}, **tolerance):
    """What the change says that it did, once it is seen to have kept the answer."""
    notes = []

    def backend(module, given):
        lowered = Captured(module, given).lowered
        module, said = changed(lowered, {change: choose(lowered)})
        notes.extend(said[change])
        return module

    sources = [*(function.parameters() if isinstance(function, nn.Module) else ()), *inputs]
    sources = [one for one in sources if one.requires_grad]
    answers = []
    for runner in (function, torch.compile(function, backend=backend, fullgraph=True)):
        result = runner(*inputs)
        answers.append([result, *torch.autograd.grad((result * result.detach().cos()).sum(), sources)])
    torch.testing.assert_close(*answers, **tolerance)
    assert answers[0][0].stride() == answers[1][0].stride()
    return notes


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def future(scores):
    return torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)


PADDING = torch.arange(6) >= 4
MASKS = {
    "none": (lambda s: s, "Attention"),
    "causal": (lambda s: s.masked_fill(future(s), -math.inf), "Causal"),
    "added": (lambda s: s + torch.where(future(s), -1e30, torch.tensor(0.0, dtype=s.dtype)).expand(s.shape), "Causal"),
    "padding": (lambda s: s.masked_fill(PADDING, -math.inf), "Attention"),
    "finite fill": (lambda s: s.masked_fill(PADDING | PADDING[:, None], -1e9), "Attention"),
    "bias": (lambda s: (s + torch.arange(6.0)).masked_fill(future(s), -math.inf), "Attention"),
    "small fill": (lambda s: s.masked_fill(PADDING, -3), None),
    "capped": (lambda s: s.tanh(), None),
}


@pytest.mark.parametrize(("mask", "batch"), [*((name, (2, 3)) for name in MASKS), ("padding", (2,))])
def test_written_out_attention(mask, batch):
    masked, word = MASKS[mask]

    def model(q, k, v):
        return (masked(q @ k.transpose(-1, -2) / 3).softmax(-1) @ v).view(-1)

    notes = notes_of("fused-attention", model, *(leaf(*batch, 6, 8, dtype=torch.float32) for _ in range(3)))
    assert [note.split()[0] for note in notes] == [word] * bool(word)


def test_attention_under_autocast_keeps_a_row_that_is_all_padding():
    def model(q, k, v, mask):
        with torch.autocast("cpu", torch.bfloat16):
            return functional.softmax(q @ k.mT + mask, -1, dtype=torch.float32).to(v.dtype) @ v

    mask = torch.where(torch.arange(6)[:, None] == 0, torch.finfo(torch.float32).min, 0).expand(6, 6)
    inputs = [*torch.randn(2, 1, 2, 6, 8) / 2, leaf(1, 2, 6, 8, dtype=torch.float32), mask]
    assert notes_of("fused-attention", model, *inputs, rtol=0.05, atol=0.05)


@pytest.mark.parametrize("disturb", ["written", "gradients off"])
def test_attention_is_not_moved_past_what_would_change_it(disturb):
    def model(q, k, v):
        own = q.detach() * 1
        if disturb == "written":
            weights = (own[:] @ k.detach().mT).softmax(-1)
            own.zero_()
        else:
            with torch.no_grad():
                weights = (own @ k.mT).softmax(-1)
        return weights @ v + own + q + k

    assert notes_of("fused-attention", model, *(leaf(2, 6, 8, dtype=torch.float32) for _ in range(3))) == []


@pytest.mark.gpu
@pytest.mark.parametrize("backend", attention._BACKENDS)
def test_attention_on_each_backend(backend):
    def model(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def choose(module):
        return {signature(node): backend for node in attention.with_backends(module)}

    inputs = [torch.randn(2, 4, 256, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
    assert backend in notes_of("attention-backend", model, *inputs, choose=choose, rtol=0.05, atol=0.05)[0]


@pytest.mark.parametrize(
    ("mask", "word"),
    [
        (lambda: torch.arange(6)[:, None] >= torch.arange(6), "causal"),
        (lambda: torch.zeros(1, 1, 6, 6), "nothing"),
        (lambda: (torch.arange(6) >= 0).expand(6, 6), "nothing"),
        (lambda: torch.arange(6)[:, None] <= torch.arange(6), None),
        (lambda: PADDING.expand(6, 6), None),
        (lambda: torch.arange(108.0).view(6, 6, 3).permute(2, 0, 1).cos(), "contiguous"),
    ],
)
def test_a_mask_is_dropped_if_it_is_known_and_made_dense_if_it_is_not(mask, word):
    def model(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, mask(), scale=0.3)

    notes = notes_of("attention-masks", model, *(leaf(2, 3, 6, 8, dtype=torch.float32) for _ in range(3)))
    assert [word in note for note in notes] == [True] * bool(word)


ACTIVATIONS = {
    "gelu": functional.gelu,
    "gelu, silu": lambda h: functional.silu(functional.gelu(h, approximate="tanh")),
    "mul, pow, add, tanh": lambda h: 0.5 * h * (1 + (h + 0.04 * h.float() ** 3).tanh()).to(h.dtype),
    "relu, sigmoid": lambda h: functional.dropout(h.relu().view(-1, 40), 0.0).sigmoid(),
    "elu": functional.elu,
    "softmax": lambda h: h.softmax(-1),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_joins_the_gemms_on_both_sides(monkeypatch, tmp_path, device, name):
    def model(x, first, bias, second):
        return ACTIVATIONS[name](functional.linear(x, first, bias)) @ second

    def choose(module):
        return {pair.name: activations.FUSED for pair in activations.pairs_of(module)}

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    shapes = (2, 9, 16), (40, 16), (40,), (40, 24)
    inputs = [(torch.randn(shape, device=device) / 2).half().requires_grad_() for shape in shapes]
    interpreter.install()
    try:
        notes = notes_of("fused-activations", model, *inputs, choose=choose, rtol=0.02, atol=0.15)
    finally:
        interpreter.uninstall()
    assert [f" {name} on [18, 40]" in note for note in notes] == [True] * (name not in ("elu", "softmax"))


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = nn.Linear(8, 6), nn.Linear(8, 4), nn.Linear(8, 4, bias=False)

    def forward(self, x):
        return torch.cat([self.q(x).view(-1), self.k(x).view(-1), self.v(x).view(-1)])


def test_layers_on_one_input_become_one():
    [note] = notes_of("merged-projections", Projections().double(), leaf(2, 3, 8))
    assert "6 + 4 outputs" in note


@pytest.mark.parametrize(("sizes", "padded"), [((257, 301), "320 to 320"), ((8, 301), "8 to 320"), ((256, 9), None)])
def test_a_misaligned_layer_is_padded(sizes, padded):
    notes = notes_of("padding", nn.Linear(*sizes).double(), leaf(2, 3, sizes[0]))
    assert [note.endswith(f"padded to {padded}.") for note in notes] == [True] * bool(padded)


@pytest.mark.parametrize(
    ("layer", "size", "group"),
    [
        (nn.Conv2d(3, 5, 11, 4, 2), (23, 30), 1),
        (nn.Conv2d(3, 5, 7, 2, 3, bias=False), (12, 13), 4),
        (nn.Conv2d(3, 5, 4, 4), (9, 16), 1),
        (nn.Conv2d(8, 4, (3, 2), (1, 3)), (7, 17), 2),
        (nn.Conv3d(3, 4, 4, padding=(0, 1, 2)), (5, 6, 9), 8),
    ],
)
def test_a_convolution_takes_blocks_of_pixels_as_channels(layer, size, group):
    def choose(module):
        return {signature(node): str(group) for node in folding.foldable(module)}

    assert notes_of("folded-convolutions", layer.double(), leaf(2, layer.in_channels, *size), choose=choose)


@pytest.mark.parametrize(
    ("layer", "applies"),
    [
        (nn.Conv2d(4, 4, (5, 2), padding=(1, 0), groups=4), True),
        (nn.Conv2d(4, 4, 3, stride=2, groups=4), False),
        (nn.Conv2d(4, 8, 3, groups=4), False),
    ],
)
def test_a_depthwise_gradient_is_a_convolution_with_the_flipped_weight(layer, applies):
    def choose(module):
        return {signature(node): depthwise.FLIPPED for node in depthwise.flippable(module)}

    assert len(notes_of("flipped-gradients", layer.double(), leaf(2, 4, 7, 6), choose=choose)) == applies


@pytest.mark.parametrize(
    ("rows", "options", "applies"),
    [(2, {}, True), (3, {"padding_idx": -2}, True), (4, {}, False), (2, {"scale_grad_by_freq": True}, False)],
)
def test_a_small_tables_gradient_is_summed(rows, options, applies):
    table = nn.Embedding(rows, 5, **options).double()
    assert len(notes_of("summed-embeddings", table, torch.randint(rows, (48, 64)))) == applies


@pytest.mark.parametrize(("heads", "stored"), [(8, 1), (2, 0)])
def test_sines_and_cosines_that_are_broadcast_are_stored(heads, stored):
    def model(x, angles):
        return x * (2 * angles.cos())[None] + x.flip(-1) * angles.sin()[None]

    assert len(notes_of("stored-angles", model, leaf(heads, 5, 4), leaf(5, 4))) == stored


def test_each_convolution_has_its_own_layout():
    model = nn.Sequential(nn.Conv3d(2, 4, 3), nn.ReLU(inplace=True), nn.ConvTranspose3d(4, 2, 2, 2), nn.Flatten())

    def choose(module):
        return dict(zip(map(signature, layout.convolutions(module)), (layout.FIRST, layout.LAST), strict=True))

    notes = notes_of("layout", model.double(), leaf(2, 2, 5, 5, 5), choose=choose)
    assert notes == ["A convolution runs channels-first.", "A convolution runs channels-last."]


@pytest.mark.parametrize(
    ("options", "applies"),
    [({}, True), ({"reduction": "sum", "ignore_index": 2}, True), ({"label_smoothing": 0.1}, False)],
)
def test_a_loss_is_taken_in_chunks(monkeypatch, options, applies):
    def model(x, weight, bias, labels):
        return functional.cross_entropy(functional.linear(x, weight, bias).view(-1, 11), labels, **options)

    monkeypatch.setattr(loss, "CHUNK_LOGITS", 40)
    labels = torch.tensor([1, 2, options.get("ignore_index", -100), 10, 0, 3, 3, 7, 2, 5])
    notes = notes_of("chunked-loss", model, leaf(2, 5, 8), leaf(11, 8), leaf(11), labels)
    assert ["3 chunks" in note for note in notes] == [True] * applies


class Summed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 32)

    def forward(self, x):
        return self.layer(x).sum(1)


def test_optimizes_rewrites_apply_and_one_that_inductor_makes_is_no_change():
    assert notes_of("exact-rewrites", Summed().double(), leaf(64, 16))
    assert notes_of("exact-rewrites", lambda x: (x * 1).exp(), leaf(4)) == []
