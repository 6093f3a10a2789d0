"""One step of training or inference, for a model that is called as those of `transformers` are."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from kernelsight.corpus.job import Job
from kernelsight.corpus.motifs.pytorch.running import Body, compiled, seed

Built = tuple[nn.Module, Tensor, Tensor]
"""A model, its input and its labels."""

# A rate of zero launches the same kernels as any other, and leaves each step the same as the last.
OPTIMIZERS = {
    "fused_adamw": partial(torch.optim.AdamW, lr=0.0, fused=True),
    "adamw": partial(torch.optim.AdamW, lr=0.0),
    "sgd": partial(torch.optim.SGD, lr=0.0, momentum=0.9),
}


def step_of(job: Job, device: str, build: Callable[[], Built]) -> Body:
    """Unless the job says otherwise, only training uses autocast, and images are NHWC unless they are float32."""
    seed(device)
    dtype, training = getattr(torch, str(job.parameters["dtype"])), job.parameters["mode"] == "training"
    mixed = bool(job.parameters.get("autocast", training))
    with torch.device(device):
        model, inputs, labels = build()
    if inputs.ndim == 4 and job.parameters.get("channels_last", dtype != torch.float32):
        model.to(memory_format=torch.channels_last)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    if not training:
        _settle_batch_norms(model, inputs)
    if not mixed:
        model.to(dtype)
        inputs = inputs.to(dtype) if inputs.is_floating_point() else inputs
    model.train(training)
    if job.parameters.get("compiled"):
        model = compiled(model, device)
    autocast = partial(torch.autocast, device, dtype if mixed else None, enabled=mixed)

    def infer() -> Tensor:
        with torch.no_grad(), autocast():
            return model(inputs).logits

    if not training:
        return infer
    optimizer = OPTIMIZERS[str(job.parameters.get("optimizer", "fused_adamw"))](model.parameters())

    def train() -> list[Tensor]:
        optimizer.zero_grad()
        with autocast():
            loss = model(inputs, labels=labels).loss
        loss.backward()
        optimizer.step()
        return [loss, *(parameter.grad for parameter in model.parameters())]

    return train


def _settle_batch_norms(model: nn.Module, inputs: Tensor) -> None:
    """With their initial statistics they normalize nothing, and a deep network's values leave float16's range."""
    norms = [
        module for module in model.modules() if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d | nn.BatchNorm1d)
    ]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        with torch.no_grad():
            model.train()(inputs)
