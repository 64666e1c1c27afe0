"""Python that does not depend on data simply runs."""

import abc
import contextvars
import copy
import dataclasses
import functools
import inspect
import itertools
import linecache
import operator
import re
import subprocess
import sys
import time
import typing

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import cfopt
from capture.comparing import ROWS, assert_batches, assert_compiles, each_of, listed_in

CASES = []
case = listed_in(CASES)


def checked(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    return wrapper


@checked
@torch.no_grad()
def scale(x, /, *others, by=2, **options):
    return x * by + sum(others) if x[0] > options.get("edge", 0) else x


@case
def passes_keywords(x):
    return scale(x, *[1, 2], **{"by": 3}, edge=0.2), functools.partial(scale, by=5)(x)


class Shape(abc.ABC):
    __slots__ = ("size",)

    def __init__(self, size):
        self.size = size

    @abc.abstractmethod
    def area(self): ...

    def __add__(self, other):
        return type(self)(self.size + other)

    @classmethod
    def unit(cls):
        return cls(1.0)


class Square(Shape):
    def area(self):
        return self.__squared() if self.size > 0 else self.size * 0

    def __squared(self):
        return self.size**2

    @functools.cached_property
    def twice(self):
        return 2 * self.area()


@case
def uses_classes(x):
    return (Square.unit() + x[0]).twice, isinstance(Square(x), Shape)


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float = 0.5
    steps: int = 2


class Point(typing.NamedTuple):
    x: torch.Tensor
    weight: float = 2.0


@case
def uses_records(x):
    settings, point = dataclasses.replace(Settings(), steps=3), Point(x)._replace(weight=3.0)
    return point.x * point.weight * settings.rate * len(dataclasses.asdict(settings)) + copy.copy(settings).steps


@case
def uses_the_standard_library(x):
    pairs = itertools.product(range(2), re.findall(r"\d", "a1b2"))
    names = {name: i for i, name in enumerate(sorted({"b", "a"}, key=str.upper))}
    return x * sum(a + int(b) for a, b in pairs) + operator.itemgetter("b")(names) + len(f"{names!r:>20}")


@case
def uses_numpy_on_constants(x):
    weights = numpy.linspace(0, 1, 3) * numpy.sqrt(2)
    return x * torch.from_numpy(weights) + numpy.prod(x.shape) + torch.as_tensor(numpy.eye(3)) @ x


@functools.lru_cache
def table_for(size):
    return torch.arange(size)


@case
def uses_a_cache(x):
    return x + table_for(len(x))


@case
def handles_a_static_error(x):
    try:
        x = x.view(2, 2)
    except RuntimeError:
        x = x + 1
    try:
        import a_package_that_is_absent  # noqa: F401
    except ImportError:
        return x


HOOKED = nn.Linear(3, 3).double().requires_grad_(False)
HOOKED.register_forward_pre_hook(lambda _, args: (args[0] + 1,))
HOOKED.register_forward_hook(lambda _, args, result: result if result[0] > 0 else args[0])


@case
def runs_hooks(x):
    return HOOKED(x)


@case
def uses_autocast(x):
    square = torch.outer(x, x).float()
    with torch.autocast("cpu", torch.bfloat16):
        return square @ square if x[0] > 0 else F.linear(square, square)


@case
def uses_a_checkpoint(x):
    return checkpoint(lambda v: v.sin() if v[0] > 0 else v, x, use_reentrant=False)


@case
def uses_transforms(x):
    return torch.vmap(torch.dot)(torch.outer(x, x), x.expand(3, 3)), torch.func.grad(lambda v: v.sin().sum())(x)


@case
def defines_a_class(x):
    class Local:
        factor = 2

        def of(self, value):
            return value * self.factor if value[0] > 0 else value

    return Local().of(x)


@case
def nests_lambdas_on_one_line(x):
    return (lambda scale: lambda value: value * scale if value[0] > 0 else value)(2)(x)


@case
def forks(x):
    return torch.jit.wait(torch.jit.fork(torch.neg, x))


@case
def takes_the_time_in_vain(x, verbose=False):
    start = time.perf_counter()
    if verbose:
        print(time.perf_counter() - start)
    return x + 1


DEPTH = contextvars.ContextVar("depth", default=1)


@case
def uses_a_context_variable(x):
    token = DEPTH.set(DEPTH.get() + 1)
    try:
        if x[0] > 0:
            return x * DEPTH.get()
    finally:
        DEPTH.reset(token)
    return x * DEPTH.get()


@case
def calls_a_module_functionally(x):
    return torch.func.functional_call(HOOKED, {"weight": x.diag(), "bias": x}, (x,))


@each_of(CASES)
def test_it_runs(function):
    assert_compiles(function, captures=1 + (function is uses_records))  # `copy` notes something in the class.
    assert_batches(function)


def test_autocast_around_the_call():
    layer = nn.Linear(3, 3)
    compiled = cfopt.compile(layer)
    for is_on in False, True, False:
        with torch.autocast("cpu", torch.bfloat16, enabled=is_on):
            torch.testing.assert_close(compiled(ROWS.float()), layer(ROWS.float()))


SOURCE = "def f(x):\n    return x * 2 if x[0] > 0 else x\n"


def test_a_cell_of_a_notebook():
    linecache.cache["<cell 1>"] = len(SOURCE), None, SOURCE.splitlines(keepends=True), "<cell 1>"
    exec(compile(SOURCE, "<cell 1>", "exec"), names := {})
    assert_batches(names["f"], fullkernel=True)


def test_code_without_source():
    exec(SOURCE + "def straight(x): return x.sin() + len(x)", names := {})
    assert_batches(names["straight"], fullkernel=True)
    with pytest.raises(cfopt.Refused, match="`f`.*cannot read its source"):
        cfopt.compile(names["f"])(ROWS[0])


def test_a_file_that_was_edited_after_its_import_is_not_believed(tmp_path):
    file = tmp_path / "edited.py"
    exec(compile(SOURCE, str(file), "exec"), names := {})
    file.write_text(SOURCE.replace("2", "3"))
    with pytest.raises(cfopt.Refused, match="import that file again"):
        cfopt.compile(names["f"])(ROWS[0])


PROGRAM = f"import torch, cfopt\n{SOURCE}\nprint(cfopt.compile(f)(torch.ones(1)))\n"


@pytest.mark.skipif(sys.version_info < (3, 13), reason="the prompt keeps no source")
@pytest.mark.parametrize("arguments", [["-c", PROGRAM], ["-i"]], ids=["command", "prompt"])
def test_typed_code(arguments):
    done = subprocess.run([sys.executable, *arguments], input=PROGRAM, capture_output=True, text=True)
    assert "tensor([2.])" in done.stdout, done.stderr


def test_a_method_may_be_decorated():
    class Scaler:
        factor = 3

        @cfopt.vmap
        def scale(self, x):
            return x * self.factor if x[0] > 0 else x

    torch.testing.assert_close(Scaler().scale(ROWS), torch.where(ROWS[:, :1] > 0, ROWS * 3, ROWS))


def test_torch_compile_may_call_it():
    compiled = cfopt.compile(uses_classes)
    torch.testing.assert_close(
        torch.compile(lambda x: compiled(x)[0] + 1, backend="eager")(ROWS[0]), uses_classes(ROWS[0])[0] + 1
    )
