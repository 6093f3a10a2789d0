"""Every rule on the syntax tree. An error is surely wrong; what may be meant, or is only slow, is a warning."""

from functools import partial

from kernelsight.optimize.validate import accumulators, addressing, atomics, contract, tuning
from kernelsight.optimize.validate.rule import Rule

_warning = partial(Rule, cuda="warning", xpu="warning")
_xpu_advice = partial(Rule, cuda=None, xpu="warning")
_against_problem = partial(Rule, needs_problem=True)

_FLAT_GRID = "Launch one axis of cdiv(M, BLOCK_M) * cdiv(N, BLOCK_N) programs."

RULES = (
    Rule(
        "doubled-accumulator",
        accumulators.doubled_accumulator,
        "Write `acc = tl.dot(a, b, acc)` or `acc += tl.dot(a, b)`.",
    ),
    _warning("narrow-accumulator", accumulators.narrow_accumulator, "Accumulate in tl.float32, and cast at the store."),
    Rule(
        "load-on-descriptor",
        addressing.load_on_descriptor,
        "Write `desc.load([row, col])` or `desc.store([row, col], value)`, with offsets in elements.",
    ),
    _warning("descriptor-offsets", addressing.offsets_in_tiles, "Multiply the program's index by the block's size."),
    Rule(
        "boundary-check-booleans",
        addressing.boundary_check_booleans,
        "List the dimensions to check, as in `boundary_check=(0, 1)`.",
    ),
    Rule(
        "descriptor-as-block-pointer",
        addressing.crossed_interfaces,
        "A descriptor has `.load(offsets)` and `.store(offsets, value)`; a block pointer has tl.load and tl.advance.",
    ),
    _warning("mixed-block-pointers", addressing.both_interfaces, "Use descriptors for all of one operation's tiles."),
    _xpu_advice("prefer-descriptors", addressing.block_pointers, "Use tl.make_tensor_descriptor."),
    _warning("batch-offset-int32", addressing.narrow_batch_offset, "Cast the index first: `index.to(tl.int64)`."),
    Rule("swizzle-2d-grid", addressing.swizzle_on_2d_grid, _FLAT_GRID),
    _warning("swizzle-tile-grid", addressing.swizzle_on_tile_grid, _FLAT_GRID),
    Rule(
        "atomic-not-zeroed",
        atomics.unzeroed_output,
        "Make it with torch.zeros, or torch.full for a maximum or minimum. `reset_to_zero` acts only while tuning.",
    ),
    _warning("atomic-keeps-state", atomics.output_kept_between_calls, "Zero it before each launch."),
    Rule(
        "atomic-under-autotune",
        atomics.atomic_under_autotune,
        "Name the parameter in the autotuner's `reset_to_zero` or `restore_value`, and still zero it on the host.",
    ),
    _warning(
        "in-place-under-autotune",
        atomics.in_place_under_autotune,
        "Name the parameter in the autotuner's `restore_value`.",
    ),
    _warning("autotune-default", tuning.default_on_tuned, "Remove the default."),
    Rule("autotune-conflict", tuning.tuned_and_passed, "Leave it out of the launch."),
    _warning("autotune-unknown-name", tuning.unknown_parameter, "Spell it as the kernel's signature does."),
    Rule(
        "grf-mode-in-metadata",
        tuning.grf_mode_in_metadata,
        "For XPU, write `triton.Config({..., 'grf_mode': '256'})`. CUDA has no such option.",
        cuda="warning",
    ),
    _xpu_advice("grf-mode-missing", tuning.small_register_file, "Try `'grf_mode': '256'` in those with large tiles."),
    Rule("not-self-contained", contract.local_import, "Copy the helpers into this file."),
    _warning("other-package", contract.other_package, "Copy what it needs into this file, or guard the import."),
    _warning("no-kernel", contract.no_kernel, "Only functions under @triton.jit or @gluon.jit are checked."),
    _warning("unused-kernel", contract.unused_kernel, "Launch it from the model, or remove it."),
    Rule("model-class", contract.malformed_model, "Derive it from torch.nn.Module, and give it a `forward`."),
    _against_problem("model-missing", contract.missing_model, "Add `class ModelNew(torch.nn.Module)`."),
    _against_problem("model-signature", contract.wrong_signature, "Take the arguments that the problem's Model takes."),
    _against_problem("inputs-differ", contract.different_inputs, "Copy the function from the problem."),
    _against_problem("constant-differs", contract.different_constant, "Use the problem's value."),
    _xpu_advice(
        "ai-bench-layout",
        contract.unfit_for_ai_bench,
        "Intel's ai-bench takes inputs and layers from the kernel's own file: keep the problem's.",
        needs_problem=True,
    ),
)
