"""What a TorchScript value is while export traces it: mostly the Python value, and otherwise one of these."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
UNSET = type("Unset", (), {})()  # prim::Uninitialized: a value on a path where nothing reads it.
NO_QUANTIZED_TENSORS = "and export has no quantized tensors. Export the float model, and quantize that with torchao"


class Refusal(Exception):
    """Export cannot do this faithfully. The interpreter adds the source line."""


class Raised(Exception):
    """The program raises here, on every run that gets this far."""


class ReadsUnset(Raised):
    """Only on a path that no run takes."""


@dataclass(eq=False)
class Truth:
    """A bool that follows data, as a 0-d tensor."""

    tensor: torch.Tensor


@dataclass(frozen=True)
class Message:
    """A string with `?` for values that are only known when the program runs. It is good only for an error."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(eq=False)
class ScriptList:
    """A list. `rows` is a tensor whose rows are the items, and is all there is when the length is dynamic.

    If such a list's items may differ in one size, `rows` has them joined along it, and `lengths` has each item's.
    """

    known_items: list[Any] | None = None
    rows: torch.Tensor | None = None
    lengths: torch.Tensor | None = None
    joined_along: int | None = None
    holds_numbers: bool = False

    @property
    def is_dynamic(self) -> bool:
        return self.rows is not None and (self.lengths is not None or not is_concrete(self.rows.size(0)))

    @property
    def items(self) -> list[Any]:
        if self.known_items is None:
            assert self.rows is not None
            if self.is_dynamic:
                raise Refusal("a list of dynamic length cannot be used like this. Stack it first")
            self.known_items = [as_number(each) if self.holds_numbers else each for each in self.rows.unbind(0)]
        return self.known_items

    def items_to_change(self) -> list[Any]:
        items = self.items
        self.rows = None
        return items

    def length(self) -> Any:
        rows = self.rows if self.lengths is None else self.lengths
        return len(self.items) if rows is None else rows.size(0)

    def copy(self) -> "ScriptList":
        return replace(self, known_items=None if self.known_items is None else list(self.known_items))

    def become(self, other: "ScriptList") -> None:
        vars(self).update(vars(other.copy()))


def inputs_of(node: Any) -> list[Any]:
    """By index, as the node's own iterators end in a C++ exception, which costs more than most nodes do."""
    return [node.inputsAt(i) for i in range(node.inputsSize())]


def outputs_of(node: Any) -> list[Any]:
    return [node.outputsAt(i) for i in range(node.outputsSize())]


def is_concrete(number: Any) -> bool:
    return not isinstance(number, SYMBOLS) or bool(number.node.expr.is_number)


def _shapes() -> Any:
    """It loads SymPy, which takes half a second."""
    from torch.fx.experimental import symbolic_shapes

    return symbolic_shapes


def truth_of(condition: Any) -> bool | None:
    """None if only the running program can tell."""
    if isinstance(condition, Truth):
        return None
    if _shapes().statically_known_true(condition):
        return True
    return False if _shapes().statically_known_true(torch.sym_not(condition)) else None


def follows_sizes(value: Any) -> bool:
    """Whether export can settle it by a guard on the inputs' sizes."""
    return not isinstance(value, Truth) and (is_concrete(value) or not _shapes().has_free_unbacked_symbols(value))


def are_one_size(a: Any, b: Any) -> bool:
    """None is a size that is not known."""
    return a is not None and b is not None and _shapes().statically_known_true(a == b)


def refuse_messages(values: Iterable[Any]) -> None:
    if any(isinstance(each, Message) for each in values):
        raise Refusal("a string made from a dynamic size or from data can only be raised. Use the number itself")


def dict_key(key: Any) -> Any:
    refuse_messages([key])
    if isinstance(key, Truth) or not is_concrete(key):
        raise Refusal("a dict's key follows a dynamic size or data. Index a list or a tensor, or use `if`")
    return int(key) if isinstance(key, torch.SymInt) else key


def from_python(value: Any) -> Any:
    if isinstance(value, list | torch.Size):
        return ScriptList([from_python(each) for each in value])
    if isinstance(value, tuple):
        return tuple(map(from_python, value))
    if isinstance(value, dict):
        return {key: from_python(each) for key, each in value.items()}
    return value


def to_python(value: Any) -> Any:
    if isinstance(value, ScriptList):
        return [to_python(each) for each in value.items]
    if isinstance(value, tuple):
        return tuple(map(to_python, value))
    if isinstance(value, dict):
        return {key: to_python(each) for key, each in value.items()}
    return value.tensor.item() if isinstance(value, Truth) else value


def map_leaves(function: Callable[[Any], Any], value: Any, copies: dict[int, Any] | None = None) -> Any:
    """Applies `function` to all but containers. `copies` gets the copy of each list and dict, by the original's id."""
    copies = {} if copies is None else copies
    if isinstance(value, tuple):
        return tuple(map_leaves(function, each, copies) for each in value)
    if not isinstance(value, ScriptList | dict):
        return function(value)
    if id(value) not in copies:
        if isinstance(value, dict):
            copies[id(value)] = {key: map_leaves(function, each, copies) for key, each in value.items()}
        elif value.rows is not None:
            rows, lengths = function(value.rows), None if value.lengths is None else function(value.lengths)
            copies[id(value)] = replace(value, known_items=None, rows=rows, lengths=lengths)
        else:
            copies[id(value)] = ScriptList([map_leaves(function, each, copies) for each in value.items])
    return copies[id(value)]


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(lambda leaf: leaves.append(leaf) or leaf, value)  # type: ignore[func-returns-value]
    return leaves


def containers_of(value: Any) -> list[Any]:
    """The lists and dicts in `value`, each as often as it is held."""
    if isinstance(value, tuple):
        return [container for each in value for container in containers_of(each)]
    if not isinstance(value, ScriptList | dict):
        return []
    return [value, *containers_of(tuple(value.values() if isinstance(value, dict) else value.known_items or ()))]


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def number_dtype(value: Any) -> torch.dtype | None:
    """The dtype that holds a Python number exactly; None for anything else."""
    if isinstance(value, bool | torch.SymBool | Truth):
        return torch.bool
    if isinstance(value, int | torch.SymInt):
        return torch.int64
    return torch.float64 if isinstance(value, float | torch.SymFloat) else None


def as_tensor(number: Any) -> torch.Tensor:
    """On the CPU, whichever path gives it."""
    if isinstance(number, Truth):
        return number.tensor if number.tensor.is_cpu else number.tensor.cpu()
    return torch.scalar_tensor(number, dtype=number_dtype(number))


def as_number(tensor: torch.Tensor) -> Any:
    # A fake tensor remembers its item, and the two sides of a branch must not share one symbol.
    return Truth(tensor) if tensor.dtype == torch.bool else tensor.clone().item()


def as_size_from(tensor: torch.Tensor) -> Any:
    size = as_number(tensor)
    torch._check(size >= 0)
    return size


def new_size() -> Any:
    """For a rehearsal: one of which nothing is known."""
    return as_size_from(torch.empty((), dtype=torch.int64))


def leading(tensor: torch.Tensor, dim: int, count: torch.Tensor) -> torch.Tensor:
    """A copy of the first `count` rows, whose size export relates to no other."""
    return tensor.index_select(dim, torch.arange(as_size_from(count), device=tensor.device))
