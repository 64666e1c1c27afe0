"""What plain Python has and TorchScript lacks, for the programs whose oracle is eager mode. Holes are as in grammar.py.

In a passage, `@a` is a fresh name, a line of `...` a random block, and `*..` one that is inside a loop.
"""

from .grammar import rules

PRELUDE = """
import collections, contextlib, dataclasses, functools, types, warnings
import numpy
import cfopt

STATE = {"count": 0}
LAYERS = torch.nn.ModuleList([torch.nn.Tanh(), torch.nn.Softsign(), torch.nn.Identity()])
Pair = collections.namedtuple("Pair", "first second")

@dataclasses.dataclass
class Box:
    value: object
    count: int = 0

    def take(self, other, *, scale=0.5):
        if other > self.value:
            self.value = other * scale
            self.count += 1

    @property
    def is_used(self):
        return self.count > 0

def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)
    return wrapper

@doubled
def signed(value, *rest, edge=0.13, **options):
    return value.sin() if value > edge else options.get("otherwise", -value.cos())

def halvings(value):
    for _ in range(4):
        if value.abs() < 0.37:
            return
        value = value / 2
        yield value

@contextlib.contextmanager
def counted(box):
    box.count += 1
    try:
        yield box
    finally:
        box.count += 2

class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value, limit):
        ctx.save_for_backward(value.clone())
        ctx.limit = limit
        return value.sin() if value > 0.13 else value * 0.5

    @staticmethod
    def backward(ctx, gradient):
        return (gradient * ctx.saved_tensors[0]).clamp(-ctx.limit, ctx.limit), None

def slope(value):
    with torch.enable_grad():
        value = value.detach().clone().requires_grad_()
        loss = (value * value).sum() if value.sum() > 0.13 else value.sin().sum()
        return torch.autograd.grad(loss, value)[0]

SCRIPTED = torch.jit.CompilationUnit("def f(v: Tensor):\\n  while v.abs() > 1.07:\\n    v = v / 2\\n  return v\\n")
scripted, compiled, mapped = SCRIPTED.f, cfopt.compile(signed), cfopt.vmap(signed)
cond, while_loop = torch.cond, torch.while_loop
"""

# The oracle has these in the place of what compiles: torch.cond takes seconds, and cfopt is what is on trial.
ORACLE = """
compiled, mapped = signed, lambda values: torch.stack([signed(each) for each in values])

def cond(test, first, second, operands):
    return first(*operands) if test else second(*operands)

def while_loop(test, body, carried):
    while test(*carried):
        carried = body(*carried)
    return carried
"""

EXPRESSIONS = {
    "fresh_s": rules("""
        0.6 - signed({s}, 1, edge={edge})
        0.4 - signed({s}, **dict(otherwise={s}))
        0.5 - Clipped.apply({s}, 0.61)
        0.3 - (scripted({s}.tanh() * 3) * 1)
        0.2 - compiled({s})
        0.3 - cond({b}, lambda v: v.sin(), lambda v: v.cos(), ({s},))
        0.4 - sum(halvings({s}), {s} * 0)
        0.3 - sum(each * i for i, each in enumerate({v}) if each > {edge} or i == 0)
        0.3 - (max({s}, {s}) * 1)
        0.3 - (sorted([{s}, {s}, {s}])[1] * 1)
        0.3 - (Pair({s}, {s})[{int} % 2] * 1)
        0.3 - (torch.sin if {test} else torch.cos)({s})
        0.3 - ({s} * float(numpy.sqrt(2.0)))
        0.3 - ({v}[torch.nonzero({v} > {edge})[:, 0]].sum())
        0.3 - ({s} * ({s} > {edge} and 0.5 or 1.5))
    """),
    "fresh_v": rules("""
        0.5 - slope({v})
        0.2 - mapped({v})
        0.5 - (LAYERS[{int} % 3]({v}) * 1)
        0.3 - torch.stack([each if each > {edge} else -each for each in {v}])
        0.3 - torch.tensor([{s}, {s}, {float}, {int}], dtype=REAL)
    """),
    "int": rules("""
        0.4 - len(torch.unique(({v} > {edge}).long()))
        0.4 - sum(each > {edge} for each in {v}.tolist())
        0.3 - [3, -1, 2][{int} % 3]
        0.3 - dict(a=1, b=-2)['a' if {test} else 'b']
        0.2 - round({float} + {edge} / 3)
        0.2 - divmod({int}, {modulus})[1]
        0.2 faults [3, -1, 2][{int}]
    """),
    "bool": rules("""
        0.4 - any(each > {edge} for each in {v})
        0.3 - ({int} in (0, 2, -1))
        0.3 - (-1 <= {int} < 2)
    """),
}

STATEMENTS = rules("""
    1 - warnings.warn("{message}") if {test} else None
    0.3 module+buffers STATE["count"] += int({test} and 1 or 0)
    0.3 module+buffers total = total + STATE["count"] % 3
""")

_PASSAGES = """
for @i in range(3):
    *..
    if {test}:
        break
else:
    ...
---
@fuel = 0
while @fuel < 3:
    @fuel = @fuel + 1
    if {test}:
        break
    *..
else:
    total = total + {s}.sin()
---
if {test}:
    @a = {s}
    @b = None
else:
    @b = 1
if @b is None:
    total = total + @a.sin()
---
if {test} or {test}:
    @a = {s}
try:
    total = total + @a.sin()
except UnboundLocalError:
    ...
---
@a = {int} if {test} else {s}
total = total + @a * 0.5 + isinstance(@a, int)
---
@a = {int} if {test} else {float}
total = total + @a // 2 % 3 + isinstance(@a, int)
---
@box = Box({s})
for @each in {v}:
    @box.take(@each)
if @box.is_used:
    total = total + @box.value.sin() * @box.count
---
@box = Box({s})
with counted(@box):
    ...
total = total + @box.count
---
@table = dict(sum={s})
if {test}:
    @table["more"] = {s}
    @table["sum"] = @table["sum"] + 1
total = total + @table.get("more", 0.5) + len(@table) + @table["sum"].sin()
---
@count = 0
def @bump(value):
    nonlocal @count
    if value > {edge}:
        @count += 1
    return @count
total = total + @bump({s}) + @bump({s})
---
@found = []
for @each in {v}:
    if @each > {edge}:
        @found.append(@each.sin())
if @found:
    total = total + @found[-1] + torch.stack(@found).sum() + len(@found)
---
@trail = [{s}]
while len(@trail) < 5 and @trail[-1].abs() > 0.37:
    @trail.append(@trail[-1] * 0.5)
total = total + sum(@trail).sin()
---
@space = types.SimpleNamespace(value=None)
if {test}:
    @space.value = {v}
if @space.value is not None:
    total = total + @space.value.sum().sin()
---
try:
    if {test}:
        raise KeyError("{message}")
    total = total + {s}.sin()
except KeyError:
    ...
finally:
    total = total + 0.5
---
if {test} and {test} and {test}:
    raise OverflowError(f"{message}: {{int}}")
---
with torch.no_grad():
    @a = {s}.sin()
total = total + @a
---
for @each in halvings({s}):
    total = total + @each.sin()
    *..
---
(@a,) = while_loop(lambda v: v.abs() > 0.61, lambda v: (v / 2,), ({s}.detach().tanh() * 3,))
total = total + @a
---
match {int} % 3:
    case 0:
        ...
    case 1 | 2 if {test}:
        total = total + 1.5
"""
PASSAGES = [each.strip() for each in _PASSAGES.split("---")]
