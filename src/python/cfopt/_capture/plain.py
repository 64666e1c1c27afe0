"""Python's builtins, written in Python. Capture follows this file like any other, so each works on data."""

import math
from typing import Any

import torch

from . import arithmetic, containers, func_grad, operators, specials

NOTHING: Any = object()
INFINITY = math.inf


# Numbers


def number_truediv(a: Any, b: Any) -> Any:
    if b == 0:
        return type(a)(1) / type(b)(0)  # It raises, in the words of this Python.
    return arithmetic.divide(a, b)


def number_floordiv(a: Any, b: Any) -> Any:
    if b == 0:
        return type(a)(1) // type(b)(0)
    if not (isinstance(a, float) or isinstance(b, float)):
        return arithmetic.whole_division("floordiv", a, b)
    return torch.floor_divide(_tensor(a), _tensor(b)).item()


def number_mod(a: Any, b: Any) -> Any:
    if b == 0:
        return type(a)(1) % type(b)(0)
    if not (isinstance(a, float) or isinstance(b, float)):
        return arithmetic.whole_division("mod", a, b)
    return arithmetic.of_floats("copysign", torch.remainder(_tensor(a), _tensor(b)).item(), b)


def _tensor(number: Any) -> Any:
    return torch.scalar_tensor(float(number), dtype=torch.float64)


def number_divmod(a: Any, b: Any) -> Any:
    return a // b, a % b


def number_pow(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return _float_power(float(a), float(b))
    if specials.is_known(b) and 0 <= b <= 16:
        return product([a] * b)
    specials.prefer_constants(a, b)
    if b < 0:
        return _float_power(float(a), float(b))
    result = 1
    while b > 0:
        if b % 2 == 1:
            result = result * a
        b = b // 2
        if b > 0:
            a = a * a
    return result


def _float_power(a: float, b: float) -> float:
    if a == 0 and b < 0:
        raise ZeroDivisionError("0.0 cannot be raised to a negative power")
    if not is_whole(b):
        specials.require(not (-INFINITY < a < 0 and math.isfinite(b)), "a power is complex. Take abs() of its base")
    result = arithmetic.compute("aten::pow", float, pow, a, b)
    if math.isinf(result) and math.isfinite(a) and math.isfinite(b):
        raise OverflowError("(34, 'Numerical result out of range')")
    return result


def number_lshift(a: Any, b: Any) -> Any:
    if b < 0:
        raise ValueError("negative shift count")
    return a * 2**b


def number_rshift(a: Any, b: Any) -> Any:
    if b < 0:
        raise ValueError("negative shift count")
    return arithmetic.compute("aten::__rshift__", int, int.__rshift__, int(a), int(min(b, 63)))


def whole(number: float, name: str = "aten::Int", function: Any = int) -> int:
    if not math.isfinite(number):
        if number != number:
            raise ValueError("cannot convert float NaN to integer")
        raise OverflowError("cannot convert float infinity to integer")
    return arithmetic.truncate(number, name, function)


def is_whole(number: Any) -> bool:
    return isinstance(number, int) or (math.isfinite(number) and arithmetic.of_floats("fmod", number, 1.0) == 0)


def math_function(name: str, *operands: Any) -> Any:
    """Python raises where C gives NaN or infinity for operands that are neither."""
    result = arithmetic.of_floats(name, *operands)
    if name in ("sqrt", "log", "log10"):
        if operands[0] < 0 if name == "sqrt" else operands[0] <= 0:
            raise ValueError("math domain error")
        return result
    if not math.isfinite(result):
        if math.isnan(result) and not any([math.isnan(each) for each in operands]):
            raise ValueError("math domain error")
        if math.isinf(result) and all([math.isfinite(each) for each in operands]):
            if name in ("exp", "expm1", "sinh", "cosh"):
                raise OverflowError("math range error")
            raise ValueError("math domain error")
    return result


def math_log(x: Any, base: Any = NOTHING) -> float:
    return math_function("log", x) if base is NOTHING else math.log(x) / math.log(base)


def math_pow(a: float, b: float) -> float:
    if math.isfinite(a) and math.isfinite(b) and ((a == 0 and b < 0) or (a < 0 and not is_whole(b))):
        raise ValueError("math domain error")
    return _float_power(float(a), float(b))


def math_log2(x: float) -> float:
    if x <= 0:
        raise ValueError("math domain error")
    return _tensor(x).log2().item()


def math_hypot(a: float, b: float) -> float:
    return torch.hypot(_tensor(a), _tensor(b)).item()


def math_isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    return abs(b - a) <= abs(rel_tol * b) or abs(b - a) <= abs(rel_tol * a) or abs(b - a) <= abs_tol


def clipped(index: int, count: int) -> int:
    """A bound of a slice, brought to where its size still matters."""
    return arithmetic.within(max(-count - 1, min(index, count)), -count - 1, count)


# Iterables


def into_list(items: list[Any], iterable: Any) -> list[Any]:
    for item in list(iterable) if specials.is_surely(iterable, items) else iterable:
        items.append(item)
    return items


def joined(first: list[Any], second: list[Any]) -> list[Any]:
    return into_list(list.copy(first), second)


def repeated(items: Any, count: int) -> list[Any]:
    return [item for _ in range(count) for item in items]


def unpacked(iterable: Any, before: int, after: int | None) -> tuple[Any, ...]:
    items = list(iterable)
    if len(items) < before + (after or 0):
        raise ValueError(f"not enough values to unpack (expected {before + (after or 0)}, got {len(items)})")
    head = [items[i] for i in range(before)]
    if after is None:
        if len(items) > before:
            raise ValueError(f"too many values to unpack (expected {before})")
        return tuple(head)
    return (*head, items[before : len(items) - after], *[items[i - after] for i in range(after)])


def total(iterable: Any, /, start: Any = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


def product(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


def any_of(iterable: Any) -> bool:
    for item in iterable:
        if item:
            return True
    return False


def all_of(iterable: Any) -> bool:
    for item in iterable:
        if not item:
            return False
    return True


def extreme(is_max: bool, *args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    """The first of equals wins, and so does the first operand against NaN."""
    best = best_key = NOTHING
    for item in args[0] if len(args) == 1 else args:
        rank = item if key is None else key(item)
        if best is NOTHING or (rank > best_key if is_max else rank < best_key):
            best, best_key = item, rank
    if best is NOTHING and default is NOTHING:
        raise ValueError(f"{'max' if is_max else 'min'}() iterable argument is empty")
    return default if best is NOTHING else best


def sort(items: list[Any], *, key: Any = None, reverse: bool = False) -> None:
    ranks = [item if key is None else key(item) for item in items]
    if (order := specials.known_order(ranks, reverse)) is not None:
        items[:] = [items[i] for i in order]
        return
    pairs = [(ranks[i], items[i]) for i in range(len(items))]
    for last in range(1, len(pairs)):
        for i in range(last, 0, -1):
            if pairs[i - 1][0] < pairs[i][0] if reverse else pairs[i][0] < pairs[i - 1][0]:
                pairs[i - 1], pairs[i] = pairs[i], pairs[i - 1]
    items[:] = [item for _, item in pairs]


def in_order(iterable: Any, /, **options: Any) -> list[Any]:
    items = list(iterable)
    sort(items, **options)
    return items


def reduce(function: Any, iterable: Any, result: Any = NOTHING) -> Any:
    for item in iterable:
        result = item if result is NOTHING else function(result, item)
    if result is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def enumerated(iterator: Any, position: int) -> Any:
    for item in iterator:
        yield position, item
        position += 1


def zipped(iterators: tuple[Any, ...], strict: bool) -> Any:
    while iterators:
        row = []
        for iterator in iterators:
            try:
                row.append(next(iterator))
            except StopIteration:
                if strict and (row or any([next(each, NOTHING) is not NOTHING for each in iterators[1:]])):
                    raise ValueError("zip() arguments differ in length") from None
                return
        yield tuple(row)


def mapped(function: Any, *iterables: Any, strict: bool = False) -> Any:
    return (function(*row) for row in zip(*iterables, strict=strict))


def filtered(function: Any, iterable: Any) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


def chained(iterables: Any) -> Any:
    for iterable in iterables:
        yield from iterable


def sliced(iterable: Any, *bounds: Any) -> Any:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    specials.prefer_constants(start, stop)
    iterator, position, start = iter(iterable), 0, start or 0
    while stop is None or position < stop:
        try:
            item = next(iterator)
        except StopIteration:
            return
        if position >= start and (position - start) % (step or 1) == 0:
            yield item
        position += 1


def items_by_index(sequence: Any) -> Any:
    position = 0
    while True:
        try:
            item = sequence[position]
        except IndexError:
            return
        yield item
        position += 1


def delegate(iterator: Any, sent: Any, thrown: Any) -> Any:
    """One step of `yield from`."""
    if thrown is not None:
        if not hasattr(iterator, "throw"):
            raise thrown
        return iterator.throw(thrown)
    return next(iterator) if sent is None else iterator.send(sent)


def is_among(item: Any, iterable: Any) -> bool:
    for each in iterable:
        if specials.is_surely(each, item) or each == item:
            return True
    return False


def position_of(items: Any, item: Any) -> int:
    for position in range(len(items)):
        if specials.is_surely(items[position], item) or items[position] == item:
            return position
    raise ValueError("the item is not in the sequence")


def count_of(items: Any, item: Any) -> int:
    return total([1 if specials.is_surely(each, item) or each == item else 0 for each in items])


def remove(items: list[Any], item: Any) -> None:
    del items[position_of(items, item)]


def bisect(is_right: bool, items: Any, item: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    hi = len(items) if hi is None else hi
    while lo < hi:
        middle = (lo + hi) // 2
        rank = items[middle] if key is None else key(items[middle])
        if item < rank if is_right else not rank < item:
            hi = middle
        else:
            lo = middle + 1
    return lo


def differs(equals: Any, other: Any) -> Any:
    result = equals(other)
    return result if result is NotImplemented else not result


def compare_sequences(name: str, a: Any, b: Any) -> Any:
    if name in ("eq", "ne") and len(a) != len(b):
        return name == "ne"
    for x, y in zip(a, b, strict=False):
        if not (specials.is_surely(x, y) or x == y):
            return name == "ne" if name in ("eq", "ne") else operators.binary(name, x, y)
    return operators.binary(name, len(a), len(b))


def update(mapping: dict[Any, Any], other: Any = (), /, **more: Any) -> dict[Any, Any]:
    for key, value in [(key, other[key]) for key in other.keys()] if hasattr(other, "keys") else other:
        containers.store(mapping, key, value)
    for key in more:
        containers.store(mapping, key, more[key])
    return mapping


def set_default(mapping: dict[Any, Any], key: Any, default: Any = None) -> Any:
    if not dict.__contains__(mapping, key):
        containers.store(mapping, key, default)
    return dict.__getitem__(mapping, key)


def pop_key(mapping: dict[Any, Any], key: Any, default: Any = NOTHING) -> Any:
    if default is not NOTHING and not dict.__contains__(mapping, key):
        return default
    if not dict.__contains__(mapping, key):
        raise KeyError(key)
    value = dict.__getitem__(mapping, key)
    dict.__delitem__(mapping, key)
    return value


def join(separator: str, iterable: Any) -> str:
    text, is_first = "", True
    for part in iterable:
        text, is_first = part if is_first else text + separator + part, False
    return text


# PyTorch


def tolist(tensor: Any) -> Any:
    return tensor.item() if tensor.dim() == 0 else [tolist(row) for row in tensor]


def tensor_of(data: Any, dtype: torch.dtype, device: Any) -> Any:
    if isinstance(data, torch.Tensor):
        return data.detach().reshape(()).to(device=device, dtype=dtype, copy=True)
    if not isinstance(data, list | tuple):
        return torch.scalar_tensor(data, dtype=dtype, device=device)
    if len(data) == 0:
        return torch.zeros(0, dtype=dtype, device=device)
    return torch.stack([tensor_of(each, dtype, device) for each in data])


def decision(predicate: Any) -> Any:
    """Capture puts for_lint.decision in its place."""
    return predicate


def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    return true_fn(*operands) if decision(pred) else false_fn(*operands)


def while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
    while decision(cond_fn(*carried_inputs)):
        carried_inputs = body_fn(*carried_inputs)
        carried_inputs = tuple(carried_inputs) if isinstance(carried_inputs, tuple | list) else (carried_inputs,)
    return tuple(carried_inputs)


def checkpoint(function: Any, *args: Any, use_reentrant: Any = None, **kwargs: Any) -> Any:
    """It gives the same values and gradients, but saves no memory."""
    own = ("context_fn", "determinism_check", "debug", "early_stop", "preserve_rng_state")
    if use_reentrant is not False and not any([torch.is_tensor(each) and each.requires_grad for each in args]):
        with torch.no_grad():
            return function(*args)
    writes = specials.outer_writes()
    result = function(*args, **{name: kwargs[name] for name in kwargs if name not in own})
    repeats_a_write = torch.is_grad_enabled() and specials.outer_writes() > writes
    specials.refuse_if(
        repeats_a_write,
        "a checkpoint would repeat this write to state in the backward pass",
        "Leave out the checkpoint",
    )
    return result


def deep_copy(tensor: Any, memo: Any) -> Any:
    specials.refuse_if(tensor.requires_grad, "this makes a deep copy of a tensor that requires a gradient", "Clone it")
    return tensor.clone()


def split(tensor: Any, split_size: Any, dim: int = 0) -> Any:
    if not isinstance(split_size, list | tuple):
        return torch._VF.split(tensor, int(split_size), dim)  # type: ignore[attr-defined]
    if specials.is_known(len(split_size)) and all([specials.is_known(each) for each in split_size]):
        return torch.split_with_sizes(tensor, split_size, dim)
    ends = [0]
    for size in split_size:
        if size < 0:
            raise RuntimeError("split_with_sizes expects split_sizes have only non-negative entries")
        ends.append(ends[-1] + int(size))
    if ends[-1] != tensor.size(dim):
        raise RuntimeError(f"split_with_sizes expects split_sizes to sum exactly to {tensor.size(dim)}")
    return tuple([torch.ops.aten.slice.Tensor(tensor, dim, ends[i], ends[i + 1]) for i in range(len(split_size))])


def check(condition: Any, kind: type[Exception], message: Any = None) -> None:
    if not condition:
        raise kind(message() if callable(message) else message or "Expected cond to be True, but got False.")


class Context:
    """The `ctx` of a custom autograd.Function."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self.non_differentiable: tuple[Any, ...] = ()
        self.dirty_tensors: tuple[Any, ...] = ()
        self.materialize_grads = True

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        pass

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self.dirty_tensors = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self.materialize_grads = value


def forward_of(kind: Any, context: Context, args: tuple[Any, ...]) -> Any:
    with torch.no_grad():
        if kind.setup_context is torch.autograd.Function.setup_context:
            return kind.forward(context, *args)
        results = kind.forward(*args)
        kind.setup_context(context, args, results)
        return results


def nothing_of(tensor: Any) -> Any:
    return tensor.detach().unsqueeze(0)[:0].clone()


def backward_of(kind: Any, context: Context, gradients: list[Any], places: list[int], inputs: list[Any]) -> Any:
    """The gradients of `inputs`, which stand at `places` among the arguments."""
    found = kind.backward(context, *[None if each is None else each.clone() for each in gradients])
    found = found if isinstance(found, tuple) else (found,)
    if len(found) < len(context.needs_input_grad):
        raise RuntimeError("it returns too few gradients")
    return [
        None if found[place] is None else found[place].sum_to_size(each.shape).to(each.dtype, copy=True)
        for place, each in zip(places, inputs, strict=True)
    ]


def gradient_and_value(function: Any, argnums: Any, has_aux: bool, args: tuple[Any, ...], kwargs: Any) -> Any:
    places = func_grad.places_of(argnums, len(args))
    leaves, structure = specials.flatten(tuple([args[place] for place in places]))
    with torch.enable_grad():
        watched = [func_grad.watch(each) for each in leaves]
        arguments = list(args)
        for place, each in zip(places, specials.unflatten(watched, structure), strict=True):
            arguments[place] = each
        result = function(*arguments, **kwargs)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError("with has_aux, the function that is differentiated has to return (output, aux)")
        output = result[0] if has_aux else result
        if not isinstance(output, torch.Tensor) or output.dim() != 0:
            raise RuntimeError("Expected the function that is differentiated to return a scalar Tensor")
        gradients = specials.unflatten(func_grad.gradients(output, watched), structure)
    return gradients[0] if isinstance(argnums, int) else gradients, result


def detached(tree: Any) -> Any:
    leaves, structure = specials.flatten(tree)
    return specials.unflatten([each.detach() if torch.is_tensor(each) else each for each in leaves], structure)


def accumulate(leaf: Any, gradient: Any) -> None:
    if leaf.grad is None:
        leaf.grad = gradient.clone()
    else:
        leaf.grad.add_(gradient)


def vmap(function: Any, in_dims: Any, out_dims: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    leaves, structure = specials.flatten(args)
    dims = [
        dim if torch.is_tensor(leaf) else None
        for leaf, dim in zip(leaves, specials.dims_for(in_dims, args, "in_dims"), strict=True)
    ]
    sizes = [leaf.size(dim) for leaf, dim in zip(leaves, dims, strict=True) if dim is not None]
    if not sizes or any([size != sizes[0] for size in sizes]):
        raise ValueError("vmap needs tensors with one number of samples along `in_dims`")
    batch = [leaf for leaf, dim in zip(leaves, dims, strict=True) if dim is not None][0]

    def of_sample(i: int) -> Any:
        sample = [leaf if dim is None else leaf.select(dim, i) for leaf, dim in zip(leaves, dims, strict=True)]
        results, form = specials.flatten(function(*specials.unflatten(sample, structure), **kwargs))
        return [_as_result(each, batch) for each in results], form

    def store(i: int, results: list[Any]) -> None:
        for stack, each in zip(stacks, results, strict=True):
            if stack is not None:
                is_alike = stack.dtype == each.dtype and stack.shape[1:] == each.shape
                specials.require(is_alike, "the samples' results differ in shape or dtype, and cannot be stacked")
                stack[i] = each

    first, form = of_sample(0)
    stacks = [None if each is None else each.new_empty(sizes[0], *each.shape) for each in first]
    store(0, first)
    for i in range(1, sizes[0]):
        store(i, of_sample(i)[0])
    places = specials.dims_for(out_dims, specials.unflatten(stacks, form), "out_dims")
    placed = [None if each is None else each.movedim(0, dim) for each, dim in zip(stacks, places, strict=True)]
    return specials.unflatten(placed, form)


def _as_result(value: Any, batch: Any) -> Any:
    if not isinstance(value, float | int):
        return value
    number = _tensor(value) if isinstance(value, float) else torch.tensor(value)
    return number.to(batch.device)
