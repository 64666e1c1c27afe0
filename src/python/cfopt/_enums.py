"""TorchScript holds a dtype, a layout or a memory format as its number."""

from typing import Any

import torch


def _by_number(kind: type) -> dict[int, Any]:
    members = {each for each in vars(torch).values() if isinstance(each, kind)}
    return {torch.ops.aten.add.int(member, 0): member for member in members}


_ENUMS = {
    "ScalarTypeType": _by_number(torch.dtype),
    "LayoutType": _by_number(torch.layout),
    "MemoryFormatType": _by_number(torch.memory_format),
}
NUMBER_OF = {member: number for members in _ENUMS.values() for number, member in members.items()}
DTYPE_OF = _ENUMS["ScalarTypeType"]


def as_enum(parameter: Any, value: Any) -> Any:
    """The value for a schema's parameter, as Python would pass it."""
    if type(value) is not int:
        return value
    kind = parameter.real_type
    kind = kind.getElementType() if kind.kind() == "OptionalType" else kind
    return _ENUMS[kind.kind()][value] if kind.kind() in _ENUMS else value
