"""Keeps what an operator asks of a size inside its branch or loop.

Export has one set of facts about a size from data, and asserts them where the size is made. So the `argmax` in
`if len(kept) > 0: kept.argmax()` would make an empty `kept` an error. It gets a copy with a size of its own instead.
"""

import contextlib
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from . import operators
from .subgraph import unrecorded
from .values import as_tensor, leading, leaves_of, map_leaves, new_size


def kept_apart(schema: Any, inputs: list[Any], outer: set[Any]) -> list[Any]:
    """`outer` has the symbols of the sizes that were made outside."""

    def dims_of(leaf: Any) -> list[int]:
        sizes = leaf.shape if isinstance(leaf, torch.Tensor) else ()
        return [dim for dim, size in enumerate(sizes) if set(free_unbacked_symbols(size)) & outer]

    def copied(leaf: Any) -> Any:
        for dim in dims_of(leaf):
            leaf = leading(leaf, dim, as_tensor(leaf.size(dim)))
        return leaf

    is_plain = all(each.alias_info is None and "Tensor" in str(each.type) for each in schema.returns)
    if not outer or not is_plain or operators.is_pointwise(schema) or not any(map(dims_of, leaves_of(tuple(inputs)))):
        return inputs
    return list(map_leaves(copied, tuple(inputs))) if _limits_a_size(schema, inputs, dims_of) else inputs


def _limits_a_size(schema: Any, inputs: list[Any], dims_of: Any) -> bool:
    """Tries the operator on sizes of which only as much is known."""
    trials: dict[Any, Any] = {}

    def trial_of(size: Any) -> Any:
        if size.node.expr not in trials:
            trials[size.node.expr] = trial = new_size()
            torch._check(trial >= int(max(size.node.shape_env.bound_sympy(size.node.expr).lower, 0)))
        return trials[size.node.expr]

    def stand_in(leaf: Any) -> Any:
        dims = dims_of(leaf)
        return leaf.new_empty([trial_of(n) if dim in dims else n for dim, n in enumerate(leaf.shape)]) if dims else leaf

    def facts() -> list[Any]:
        symbols = [(each.node._expr, each.node.shape_env) for each in trials.values()]
        return [
            (
                known.var_to_range[symbol],
                [
                    each.expr
                    for each in known.deferred_runtime_asserts.get(symbol, ())
                    if len(each.expr.free_symbols) == 1
                ],
            )
            for symbol, known in symbols
        ]

    with unrecorded():
        stand_ins = list(map_leaves(stand_in, tuple(inputs)))
        before = facts()
        with contextlib.suppress(Exception):  # The real call reports it.
            operators.call(schema, stand_ins)
        return facts() != before
