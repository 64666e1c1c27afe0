"""cfopt.export: interprets the functional form of a model while torch.export traces.

tracing.py      one call of the model
inline.py       a call inside a model that torch.export itself is tracing
phases.py       several, where the first calls create or resize its state
state.py        the model's tensors and attributes
interpreter.py  one node at a time; operators.py calls an operator, and values.py holds what it gives
lists.py        the operators on lists of dynamic length
branches.py     torch.cond, over the blocks of subgraph.py and the results of layout.py
loops.py        torch.while_loop, likewise, through while_loop.py; room.py if its state changes its sizes
broadcasts.py   where a size from data is broadcast
outer_sizes.py  where an operator in a branch or loop limits a size from outside it
empty.py        where a dynamic size of 0 needs a check
squeeze.py      where a squeeze of a dynamic dimension needs a check
unrecorded.py   what a model may not ask of a tensor
tidy.py         last changes to the recorded graphs
"""

from collections.abc import Sequence
from typing import Any

import torch

from .._errors import Error, Unsettled
from . import phases
from .tracing import trace


def export(
    model: Any, args: Sequence[Any], dynamic_shapes: Any = None, *, method: str = "forward"
) -> torch.export.ExportedProgram:
    """An ExportedProgram of stock operators, with `torch.cond` and `torch.while_loop`, that is right on every path.

    Args:
        model: as for `vmap`.
        args: example arguments. Tensors give only their shapes and dtypes, and Python numbers are fixed.
        dynamic_shapes: the sizes that may vary, as for `torch.export.export`.
        method: which method of a module to export.
    """
    if not isinstance(args, tuple | list):
        raise Error(f"args must be a tuple of arguments, not a {type(args).__name__}. For one argument, write (x,).")
    try:
        return trace(model, args, dynamic_shapes, method).program
    except Unsettled as refusal:
        return phases.export(model, args, dynamic_shapes, method, refusal)
