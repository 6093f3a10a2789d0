"""Each kind of finding, with its layer and its remedy."""

from typing import Any

from kernelsight.debug.experiments.trial import Site
from kernelsight.debug.result import Diagnosis, Layer

KINDS: dict[str, tuple[Layer, str]] = {
    "wrong-formula": ("contract", "Compare this line with the reference, term by term."),
    "wrong-output": ("contract", "Return what the reference returns, in its shape and type."),
    "changed-input": ("contract", "Write to a new tensor, or clone the input first."),
    "depends-on-sign": ("contract", "Look for a starting value, a clamp or a conversion that assumes one sign."),
    "across-tiles": ("contract", "Check what the loop carries from one step to the next, and how it is rescaled."),
    "raised": ("contract", "Mend the error, and run again."),
    "ignores-strides": ("layout", "Pass every stride and use it, or call .contiguous() in the wrapper."),
    "swapped-sizes": ("layout", "Check which size and which stride belongs to each axis."),
    "wrong-index": ("layout", "Check the offsets against the tensor's shape and strides."),
    "past-one-tile": ("capacity", "Loop over the axis, size the tile from it, or assert the limit."),
    "narrow-integer": ("capacity", "Use an integer type that holds the largest value."),
    "grid-limit": ("capacity", "Put the longest axis of the grid first, where it may have 2^31 - 1 programs."),
    "shared-memory": ("capacity", "Use smaller tiles or fewer stages."),
    "short-grid": ("tail", "Round the grid up, with triton.cdiv."),
    "long-grid": ("tail", "Size the grid with triton.cdiv, so that no program is left without work."),
    "wrong-padding": (
        "tail",
        "Give `other` the value that leaves the result as it is: 0 for a sum, -inf for a maximum.",
    ),
    "unmasked-lanes": ("tail", "Apply the mask again with tl.where before the lanes are combined."),
    "undefined-lanes": ("tail", "Give this load an `other`. Without one, masked lanes may hold anything."),
    "wrong-tail": ("tail", "Check the mask and the bounds of the last, partial tile."),
    "stray-access": ("tail", "Mask the access, and check the size that the mask compares with."),
    "depends-on-order": ("sync", "Give each address one writer, use an atomic, or split the launch in two."),
    "varies": ("sync", "Look for a race, or a missing barrier."),
    "hang": ("sync", "Find what the loop waits for. If the case is only slow, raise --time-limit or shrink SIZES."),
    "uninitialised": ("lifetime", "Write every element before it is read, or allocate with torch.zeros."),
    "autotune-repeats": ("lifetime", "Name the tensor in the autotuner's reset_to_zero or restore_value."),
    "stale-value": ("lifetime", "Start the accumulator afresh inside the outer loop."),
    "kept-state": ("lifetime", "Allocate the buffer in each call, or reset it."),
    "tf32": ("precision", 'Pass input_precision="ieee" or "tf32x3". If TF32 is meant, set TOLERANCE in the case.'),
    "narrow-accumulator": ("precision", "Accumulate in fp32, and cast once at the end."),
    "early-cast": ("precision", "Compute in fp32, and cast when storing."),
    "overflow": ("precision", "Rescale first, as a softmax does by subtracting the maximum."),
    "cancellation": ("precision", "Avoid the difference of two large, close numbers: subtract the mean first."),
    "compile-error": ("implementation", "Mend it: the compiler refuses this on a GPU too."),
    "crash": ("implementation", "Run the case under a debugger, or under compute-sanitizer on a GPU."),
    "gpu-disagrees": (
        "implementation",
        "Try num_stages=1 and other num_warps, and look for a missing tl.debug_barrier.",
    ),
}


def found(kind: str, message: str, site: Site, *, confirmed: bool = True, **more: Any) -> Diagnosis:
    layer, remedy = KINDS[kind]
    more = {"layer": layer} | more
    return Diagnosis(kind, message, remedy, file=site.file, line=site.line, confirmed=confirmed, **more)
