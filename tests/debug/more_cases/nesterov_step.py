import torch
import triton
import triton.language as tl

SIZES = {"n": 512}
LR, MOMENTUM = 0.1, 0.9
DECAY = tl.constexpr(0.05)


@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def nesterov(p_ptr, g_ptr, v_ptr, n, lr, momentum, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = None if EVEN else offs < n
    p = tl.load(p_ptr + offs, mask=mask)
    g = tl.load(g_ptr + offs, mask=mask).to(tl.float32)
    v = tl.load(v_ptr + offs, mask=mask)
    g += DECAY * p
    v = momentum * v + g
    p -= lr * (g + momentum * v)
    tl.store(v_ptr + offs, v, mask=mask)
    tl.store(p_ptr + offs, p, mask=mask)


def make_inputs(n):
    return torch.randn(n), torch.randn(n).bfloat16(), torch.randn(n)


def run(param, grad, velocity):
    grad = grad.contiguous()
    new_param = param.contiguous().clone()
    new_velocity = velocity.contiguous().clone()
    n = param.numel()
    nesterov[(triton.cdiv(n, 128),)](new_param, grad, new_velocity, n, LR, MOMENTUM, BLOCK=128)
    return new_param, new_velocity


def reference(param, grad, velocity):
    grad = grad.to(param.dtype) + 0.05 * param
    velocity = MOMENTUM * velocity + grad
    return param - LR * (grad + MOMENTUM * velocity), velocity
