"""The small functions that generated code calls. A file gets those that it uses."""

from kernelsight.optimize.generate.codegen.text import words

_SOURCES = '''
def clamp(x, low, high):
    """Keeps a NaN, as torch does."""
    return minimum(maximum(x, low), high)

def maximum(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)

def minimum(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)

def max_over(x, axis: tl.constexpr):
    """`tl.max` would skip a NaN."""
    return tl.reduce(x, axis, maximum, keep_dims=True)

def min_over(x, axis: tl.constexpr):
    return tl.reduce(x, axis, minimum, keep_dims=True)

def tanh(x):
    """Near zero, where 1 - exp(-2x) cancels, a series takes over."""
    decay = tl.exp(-2.0 * tl.abs(x))
    size = (1.0 - decay) / (1.0 + decay)
    square = x * x
    series = x + x * square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * (17.0 / 315.0)))
    return tl.where(square < 0.04, series, tl.where(x < 0.0, -size, size))

def log1p(x):
    """The quotient undoes the rounding of 1 + x."""
    rounded = 1.0 + x
    return tl.where((rounded == 1.0) | (x == float("inf")), x, tl.log(rounded) * (x / (rounded - 1.0)))

def expm1(x):
    series = x + x * x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0))))
    return tl.where(tl.abs(x) < 0.1, series, tl.exp(x) - 1.0)

def softplus(x):
    return maximum(x, 0.0) + log1p(tl.exp(-tl.abs(x)))

def mish(x):
    """x * tanh(softplus(x)), with one exponential."""
    growth = tl.exp(tl.minimum(x, 20.0))
    ratio = growth * (growth + 2.0)
    return x * (ratio / (ratio + 2.0))

def normal_cdf(x):
    """Formula 26.2.17 of Abramowitz and Stegun, which is within 1e-7. `tl.erf` takes twice the instructions."""
    t = 1.0 / (1.0 + 0.2316419 * tl.abs(x))
    series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = normal_density(x) * series
    return tl.where(x < 0.0, tail, 1.0 - tail)

def normal_density(x):
    return 0.3989422804014327 * tl.exp2(-0.7213475204444817 * x * x)

def gelu(x):
    return x * normal_cdf(x)

def gelu_tanh(x):
    return x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))

def gelu_slope(x):
    return normal_cdf(x) + x * normal_density(x)

def gelu_tanh_slope(x):
    gate = tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
    return gate + x * gate * (1.0 - gate) * 1.5957691216057308 * (1.0 + 0.134145 * x * x)

def silu_slope(x):
    gate = tl.sigmoid(x)
    return gate + x * gate * (1.0 - gate)

def hardsigmoid(x):
    return clamp(x + 3.0, 0.0, 6.0) * (1.0 / 6.0)

def normalise_groups(x, GROUPS: tl.constexpr, eps):
    """Each row of the tile is cut into groups, which get mean 0 and variance 1."""
    groups = tl.reshape(x, (x.shape[0], GROUPS, x.shape[1] // GROUPS))
    centred = groups - tl.sum(groups, axis=2, keep_dims=True) / groups.shape[2]
    variance = tl.sum(centred * centred, axis=2, keep_dims=True) / groups.shape[2]
    return tl.reshape(centred * tl.rsqrt(variance + eps), x.shape)

def swizzled(tile, rows, columns):
    """A tile's row and column. Neighbours go down a band of 8 rows, so that they find their operands in L2."""
    band, place = tile // (8 * columns), tile % (8 * columns)
    depth = tl.minimum(rows - 8 * band, 8)
    return 8 * band + place % depth, place // depth

def finite_or_zero(x):
    """A shift for exponentials that never leads to inf - inf."""
    return tl.where(tl.abs(x) == float("inf"), 0.0, x)
'''
_HOST_SOURCES = '''
def cdiv(size, block):
    """On the host, `triton.cdiv` takes microseconds."""
    return -(-size // block)

def next_power_of_2(size):
    return 1 << (size - 1).bit_length()

def index_type(*tensors):
    """Offsets take 64 bits only where a tensor needs them."""
    return tl.int64 if max(map(torch.numel, tensors)) >= 2**31 - 2**24 else tl.int32
'''
TMA_HELPERS = '''
def descriptor_memory(size, alignment, stream):
    """Where a kernel builds its tensor descriptors."""
    return torch.empty(size, dtype=torch.int8, device="cuda")


def with_descriptor_memory(launcher):
    """Triton keeps its allocator in a context variable. In a copy of the context, the caller's own stays as it is."""

    def launch(*tensors):
        triton.set_allocator(descriptor_memory)
        return launcher(*tensors)

    return lambda *tensors: contextvars.copy_context().run(launch, *tensors)


def tma_aligned(x):
    """x, or a copy if TMA cannot read it: rows must be dense, and start at multiples of 8 elements."""
    steps = x.stride()
    if steps[-1] == 1 and steps[-2] > 0 and not any(step % 8 for step in (x.storage_offset(), *steps[:-1])):
        return x
    return x.new_empty((*x.shape[:-1], cdiv(x.shape[-1], 8) * 8))[..., : x.shape[-1]].copy_(x)
'''
NEUTRAL = {"sum": "0.0", "max": 'float("-inf")', "min": 'float("inf")'}
"""What each reduction starts from, and pads with."""
REDUCE = {"sum": "tl.sum({}, axis={}, keep_dims=True)", "max": "max_over({}, {})", "min": "min_over({}, {})"}
FUNCTIONS = {source[4 : source.index("(")]: f"@triton.jit\n{source}" for source in _SOURCES.strip().split("\n\n")}
FUNCTIONS |= {source[4 : source.index("(")]: source for source in _HOST_SOURCES.strip().split("\n\n")}


def needed_by(code: str) -> list[str]:
    """The sources of the functions that `code` calls, directly or not."""
    names: set[str] = set()
    while new := {name for name in words(code) & FUNCTIONS.keys() if names or f"{name}(" in code} - names:
        names |= new
        code = "\n".join(FUNCTIONS[name] for name in new)
    return [source for name, source in FUNCTIONS.items() if name in names]
