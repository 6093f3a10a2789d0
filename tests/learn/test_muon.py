import pytest
import torch

from kernelsight.learn.muon import Muon


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_it_moves_weights_as_pytorchs_does(shape):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(shape, generator=generator)
    ours, theirs, unused = (torch.nn.Parameter(start.clone()) for _ in range(3))
    optimizers = (
        Muon([ours, unused], 0.01, weight_decay=0.2),
        torch.optim.Muon([theirs], 0.01, weight_decay=0.2, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(5):
        ours.grad = torch.randn(shape, generator=generator)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.02 * (theirs - start).norm()
    assert torch.equal(unused, start)
