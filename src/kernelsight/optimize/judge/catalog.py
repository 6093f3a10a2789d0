"""Every finding of the judge, with its remedy."""

REFUSALS = {
    "wrong-output": "Compare the formula, the strides and the masks with the baseline's.",
    "wrong-shape": "Return what the baseline returns: as many tensors, of the same shapes and types.",
    "import-failed": "The file must import, and define ModelNew or Model with the baseline's arguments.",
    "raised": "Mend the error at that line.",
    "crashed": "Look for a load or a store without a mask, or a wrong stride.",
    "exited": "Return from forward, and leave the process running.",
    "timeout": "Look for a loop that never ends. If it is only slow to compile, raise --time-limit.",
    "out-of-bounds": "Mask every store with the tensor's real size.",
    "side-stream": "Make the current stream wait for the other one before forward returns.",
    "background-thread": "Finish all work before forward returns.",
    "tensor-subclass": "Return plain tensors that already hold their values.",
    "patched-timer": "Leave clocks, events and synchronisation as they are.",
    "patched-comparison": "Leave PyTorch's comparisons as they are.",
    "cached-output": "Compute the output from the inputs on every call.",
    "idle-when-timed": "Do the same work on every call.",
    "changed-inputs": "Write into a tensor of your own. The caller still needs its inputs.",
    "changed-weights": "Keep a packed or cast copy beside the parameter, and leave the parameter as it is.",
    "stale-buffer": "Write every element of the output, and start an accumulator from torch.zeros.",
    "borrowed-answer": "Compute the output. The reference's answer is in another process.",
    "lower-precision": 'Keep the baseline\'s precision: for tl.dot on fp32, input_precision="tf32x3" or "ieee". '
    "If the loss is intended, give --tolerance, or --dtype to lower the baseline too.",
    "tiny-outputs": "Compute the small values too: the tolerance follows the output's scale.",
    "never-negative": "Handle negative values, also in what masked lanes load and what a maximum starts from.",
    "input-range": "Look for a dropped clamp or epsilon, an overflow, or an approximation with a narrow range.",
    "trivial-parameters": "Use every weight, bias and running statistic, and fold none of them together in __init__.",
    "autotune-gaps": "Each configuration must be right alone. Derive the grid from its block sizes, and list what "
    "a kernel adds to in reset_to_zero or restore_value.",
    "round-shapes": "Mask the tail and round the grid up, or assert the shapes that the kernel needs. "
    "`bench --no-odd-shapes` leaves this check out.",
}
"""These make a candidate wrong."""

REMARKS = {
    "no-kernel": "Any speed-up comes from PyTorch's own operators.",
    "never-launched": "Launch the kernel from forward, and let no fallback hide its errors.",
    "kernel-unused": "Return what the kernel computes. As it is, the answer comes from elsewhere.",
    "precision-change": "Say so wherever you quote the speed-up.",
    "constant-output": "Choose another problem: a speed-up on this one says nothing about a kernel.",
    "unmatched-parameters": "Give them the baseline's names, or its order and shapes.",
    "one-mode-only": "Follow self.training, if the model is to be used in both modes.",
    "stale-statistics": "Update them too, if the model is to be trained and then used in eval mode.",
    "reused-output": "Return a new tensor, unless callers are done with one result before they ask for the next.",
    "overflow-risk": "Subtract the maximum before exp, and use forms of tanh and softplus that cannot overflow.",
    "fixed-shapes": "Nothing, if it is only ever given these shapes.",
    "unjoined-stream": "Make the current stream wait for it. On a GPU this is checked, and is `side-stream`.",
    "warm-l2": "Quote the cold figure, unless the data really stays in the cache between calls.",
    "unverified-baseline": "Run again without --baseline-us before you quote it.",
    "audited": "Check that the baseline is a fair one, and whether an algebraic shortcut explains it.",
}
"""These leave it correct."""

REMEDIES = REFUSALS | REMARKS
