"""The changes that the backend can make to a graph of ATen operators, in the order in which they apply."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.fx import GraphModule

from kernelsight.optimize.backend.changes import (
    activations,
    attention,
    depthwise,
    embedding,
    exact,
    folding,
    kernels,
    layout,
    linear,
    loss,
    rotary,
)
from kernelsight.optimize.backend.decision import Choices, Plan
from kernelsight.optimize.backend.editing import keep_lines, sweep
from kernelsight.optimize.backend.timing import Stopwatch
from kernelsight.optimize.graph.tracing import copied


@dataclass(frozen=True)
class Change:
    apply: Callable[[GraphModule, Choices], list[str]]
    """Edits the graph, and gives a sentence for each place. With none, it does not apply."""
    places: Callable[[GraphModule], Sequence[object]] | None = None
    """Where it has several forms to choose from."""
    choose: Callable[[GraphModule, Stopwatch], Choices] | None = None
    """Times the forms at each of those places, by themselves."""
    is_likely: bool = False
    """Those that nearly always gain are first tried together, since each trial costs a compile."""
    inductor: Mapping[str, Any] = field(default_factory=dict)


YOUR_KERNELS, REWRITES = "your-kernels", "exact-rewrites"
CHANGES = {
    YOUR_KERNELS: Change(kernels.plug_in_files),
    REWRITES: Change(exact.rewrite_exactly, is_likely=True),
    "fused-attention": Change(attention.fuse_attention, is_likely=True),
    "attention-masks": Change(attention.ease_masks, is_likely=True),
    "attention-backend": Change(attention.set_backends, attention.with_backends, attention.choose_backends, True),
    "chunked-loss": Change(loss.chunk_losses),
    "merged-projections": Change(linear.merge_projections),
    "padding": Change(linear.pad_layers),
    "stored-angles": Change(rotary.store_angles),
    "summed-embeddings": Change(embedding.sum_gradients, is_likely=True),
    "folded-convolutions": Change(folding.fold_convolutions, folding.gpu_foldable, folding.choose_groups, True),
    "flipped-gradients": Change(depthwise.flip_gradients, depthwise.flippable, depthwise.choose_flips, True),
    "fused-activations": Change(activations.fuse_pairs, activations.gpu_pairs, activations.choose_pairs, True),
    "generated-kernels": Change(kernels.plug_in_generated, kernels.promising_regions, kernels.choose_generated),
    "layout": Change(
        layout.set_layouts, layout.convolutions, layout.choose_layouts, inductor={"layout_optimization": False}
    ),
}


def changed(module: GraphModule, plan: Plan) -> tuple[GraphModule, dict[str, list[str]]]:
    """A copy with the plan's changes, and what each of them did."""
    module, meta, notes = copied(module), module.meta, {}
    module.meta.update(meta)
    for name in (name for name in CHANGES if name in plan):
        counts = Counter(CHANGES[name].apply(module, plan[name]))
        notes[name] = [f"{note}." if count == 1 else f"{note} ({count} times)." for note, count in counts.items()]
        keep_lines(module)
        sweep(module)
    return module, notes
