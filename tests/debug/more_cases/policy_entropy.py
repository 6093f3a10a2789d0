import torch
import triton
import triton.language as tl

SIZES = {"states": 12, "actions": 100}


@triton.jit
def entropy_kernel(Logits, Entropy, actions, temperature, SCALED: tl.constexpr, BLOCK: tl.constexpr):
    state = tl.program_id(0).to(tl.int64)
    a = tl.arange(0, BLOCK)
    legal = a < actions
    z = tl.load(Logits + state * actions + a, mask=legal, other=float("-inf")).to(tl.float32)
    if SCALED:
        z = z / temperature
    z = z - tl.max(z, axis=0)
    weight = tl.exp(z)
    norm = tl.sum(weight, axis=0)
    expected = tl.sum(weight * tl.where(legal, z, 0.0), axis=0) / norm
    tl.store(Entropy + state, tl.log(norm) - expected)


def make_inputs(states, actions):
    return (torch.randn(states, actions).half(),)


def run(logits, temperature=0.7):
    logits = logits.contiguous()
    states, actions = logits.shape
    assert actions <= 32768, "a row must fit in one block"
    block = triton.next_power_of_2(actions)
    entropy = torch.empty(states, dtype=torch.float32, device=logits.device)
    entropy_kernel[(states,)](logits, entropy, actions, temperature, SCALED=temperature != 1, BLOCK=block)
    return entropy


def reference(logits, temperature=0.7):
    logp = torch.log_softmax(logits.double() / temperature, 1)
    return -(logp.exp() * logp).sum(1).float()
