"""Edits that simplify how kernels are launched. Each is only a proposal, to be tried."""

import ast
from collections.abc import Iterator

from kernelsight.debug.shrink.listing import Listing, is_kernel

SMALLEST_BLOCK = 4


def one_configuration(listing: Listing, chosen: dict[str, str]) -> Iterator[Listing]:
    """`chosen` has the source of the configuration that each autotuned kernel ran with."""
    for kernel in (node for node in listing.tree.body if isinstance(node, ast.FunctionDef) and node.name in chosen):
        for call in (one for one in kernel.decorator_list if isinstance(one, ast.Call)):
            given = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "configs")]
            if ast.unparse(call.func).endswith("autotune") and given:
                yield listing.edited([(given[0], f"[{chosen[kernel.name]}]")])


def smaller_blocks(listing: Listing, blocks: set[int]) -> Iterator[Listing]:
    """A block size is often written twice, for the grid and for the launch, so equal numbers change together."""
    numbers = [node for node in _host_nodes(listing) if isinstance(node, ast.Constant) and type(node.value) is int]
    for block in sorted((size for size in blocks if size > SMALLEST_BLOCK and size.bit_count() == 1), reverse=True):
        if places := [node for node in numbers if node.value == block]:
            for smaller in sorted({SMALLEST_BLOCK, min(16, block // 2), block // 2}):
                yield listing.edited([(node, str(smaller)) for node in places])


def fewer_warps_and_stages(listing: Listing) -> Iterator[Listing]:
    for option in ("num_warps", "num_stages"):
        values = (node.value for node in _host_nodes(listing) if isinstance(node, ast.keyword) and node.arg == option)
        if places := [value for value in values if isinstance(value, ast.Constant) and value.value not in (1, None)]:
            yield listing.edited([(value, "1") for value in places])


def _host_nodes(listing: Listing) -> Iterator[ast.AST]:
    """All but the kernels' bodies, the inputs and the reference."""
    for node in listing.tree.body:
        if getattr(node, "name", None) in ("make_inputs", "reference", "get_inputs", "get_init_inputs", "Model"):
            continue
        for part in getattr(node, "decorator_list", []) if is_kernel(node) else [node]:
            yield from ast.walk(part)
