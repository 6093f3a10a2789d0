import torch
import triton
import triton.language as tl

SIZES = {"steps": 14, "envs": 40}
GAMMA, LAMBDA = 0.99, 0.95


@triton.jit
def gae(rewards, values, dones, advantages, steps, envs, gamma, lam, BLOCK: tl.constexpr):
    env = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    active = env < envs
    running = tl.zeros((BLOCK,), tl.float32)
    for back in range(steps):
        at = tl.cast(steps - 1 - back, tl.int64) * envs + env
        reward = tl.load(rewards + at, mask=active, other=0.0)
        value = tl.load(values + at, mask=active, other=0.0)
        following = tl.load(values + at + envs, mask=active, other=0.0)
        alive = 1.0 - tl.load(dones + at, mask=active, other=0).to(tl.float32)
        delta = reward + gamma * alive * following - value
        running = delta + gamma * lam * alive * running
        tl.store(advantages + at, running, mask=active)


def make_inputs(steps, envs):
    return torch.randn(steps, envs), torch.randn(steps + 1, envs), (torch.rand(steps, envs) < 0.15).to(torch.int8)


def run(rewards, values, dones):
    rewards = rewards.contiguous()
    values = values.contiguous()
    dones = dones.contiguous()
    steps, envs = rewards.shape
    advantages = torch.empty_like(rewards)
    gae[(triton.cdiv(envs, 16),)](rewards, values, dones, advantages, steps, envs, GAMMA, LAMBDA, BLOCK=16)
    return advantages


def reference(rewards, values, dones):
    out, carry = [], 0.0
    for t in reversed(range(len(rewards))):
        keep = GAMMA * (1.0 - dones[t].float())
        carry = rewards[t] - values[t] + keep * (values[t + 1] + LAMBDA * carry)
        out.append(carry)
    return torch.stack(out[::-1])
