"""Words the error for a program that TorchScript does not accept: where, why, and how to rewrite it."""

import linecache
import re

from .._errors import Error
from .repairs import position_in

_REMEDIES = (
    (r"try blocks", "Test the condition with `if` instead of catching the error."),
    (r"global variables|nonlocal", "Pass the value as an argument and return the new one, or use a Module's buffer."),
    (r"import statements", "Move the import to the top of the file."),
    (r"GeneratorExp|Yield|Comprehension ifs|SetComp|\bSet\b", "Write a `for` loop that appends to a list."),
    (r"NamedExpr", "Assign the variable in a statement of its own."),
    (r"Match", "Write the cases with `if` and `elif`."),
    (r"variable number of arguments|keyword-arg expansion", "Name each parameter and argument."),
    (r"augmented assignment", "Write `a = a op b`, or call the tensor's in-place method."),
    (r"numpy|ndarray", "Use torch's function of the same name, and torch.from_numpy outside the function."),
    (
        r"is not defined in the (true|false) branch|undefined value",
        "Give the variable a value before the branch or loop.",
    ),
    (r"Type variable 't' previously", "Give a list items of one type: torch.zeros_like(x) for 0, say."),
    (r"NoneType", "Return a value on every path, or annotate the variable or result as Optional[...]."),
    (r"Type mismatch|previously ha[sd] type|Previous return|if-expression", "Use one type on every path."),
    (r"for argument 'self' but instead found type 'List", "Use torch.stack(items).sum(0), or add them up in a loop."),
    (r"Expected a value of type 'Tensor", "Annotate the parameter with its type, such as `n: int`."),
    (r"attribute lookup is not defined|cannot be used as a value", "Pass the value in as a tensor or a number."),
    (r"Module '.*' has no attribute", "Set the attribute in __init__, to a tensor, a number or a Module."),
    (
        r"integer literal",
        "Loop over the ModuleList itself: `for i, layer in enumerate(self.layers)`, then `if i == k`.",
    ),
    (
        r"Python builtin <built-in method apply",
        "For a custom backward, write `y + (z - y).detach()`: z with y's gradient.",
    ),
    (r"Python builtin|Unknown builtin op", "Use a torch operator, or one of the `math` functions, instead."),
)
_GENERAL_REMEDY = "Keep to tensors, numbers, tuples, lists and torch operators, or move this line out of the function."


def explain(error: Exception, model: str) -> Error:
    if isinstance(error, Error):
        return error
    message = str(error)
    head = re.split(r'^\s*File "', message, flags=re.MULTILINE)[0]
    lines = [line.strip() for line in head.splitlines() if line.strip(" :")]
    prose = [line for line in lines if not re.match(r"[\w:.]+\(.*\) -> |The (following|original)", line)]
    reason = " ".join(prose[:2]).rstrip(": ") or type(error).__name__
    remedy = next((text for pattern, text in _REMEDIES if re.search(pattern, reason)), _GENERAL_REMEDY)
    remedy += " Or give cfopt.capture(model, args) in the model's place, which takes more Python."
    if position := position_in(message):
        file, line, _ = position
        text = linecache.getline(file, line).strip()
        return Error(f"{file}:{line}: cannot be scripted: {reason}\n    {text}\n{remedy}")
    return Error(f"{model} cannot be scripted: {reason}\n{remedy}")
