import torch
import triton
import triton.language as tl

SIZES = {"n": 700}
LR, RHO, EPS = 0.05, 0.9, 1e-3


@triton.jit
def rmsprop(P, G, Avg, Var, NewP, NewAvg, NewVar, n, lr, rho, eps, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = i < n
    p = tl.load(P + i, mask=live)
    g = tl.load(G + i, mask=live)
    avg = tl.load(Avg + i, mask=live)
    var = tl.load(Var + i, mask=live)
    delta = g - avg
    avg += (1.0 - rho) * delta
    var = rho * (tl.abs(var) + (1.0 - rho) * delta * delta)
    p -= lr * g / tl.sqrt(var + eps)
    tl.store(NewP + i, p, mask=live)
    tl.store(NewAvg + i, avg, mask=live)
    tl.store(NewVar + i, var, mask=live)


def make_inputs(n):
    return torch.randn(n), torch.randn(n), 0.1 * torch.randn(n), torch.rand(n)


def run(param, grad, avg, var):
    param, grad, avg, var = (t.contiguous() for t in (param, grad, avg, var))
    new_param = torch.empty_like(param)
    new_avg = torch.empty_like(avg)
    new_var = torch.empty_like(var)
    n = param.numel()
    rmsprop[(triton.cdiv(n, 256),)](param, grad, avg, var, new_param, new_avg, new_var, n, LR, RHO, EPS, BLOCK=256)
    return new_param, new_avg, new_var


def reference(param, grad, avg, var):
    new_var = RHO * (var.abs() + (1 - RHO) * (grad - avg) ** 2)
    return param - LR * grad / (new_var + EPS).sqrt(), torch.lerp(avg, grad, 1 - RHO), new_var
