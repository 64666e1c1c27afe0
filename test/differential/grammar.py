"""The expressions and simple statements of random programs, by the kind of value that they give.

In a template, `{s}` is any expression of kind s, `{$s}` a variable of that kind, and `{=s}` one that
may be assigned. A rule applies if the program has its feature and the variables that it names.

Values stay small and comparisons keep clear of round numbers, so that rounding seldom flips a branch.
"""

from typing import NamedTuple

LENGTH = 4  # Of every vector.

# kind: what it is
#   s, v, m     a scalar, a vector and a matrix of 3 vectors, of the program's float dtype
#   n, b        an integer and a boolean scalar tensor
#   other       a scalar of the other float dtype
#   int, float, bool                  Python numbers
#   cell, own   a scalar and a vector that may be written to; `fresh_s` and `fresh_v` alias nothing
#   pair, list, optional              Tuple[s, int], a list of two vectors, Optional[v]
#   positive, index, tensor_index, divisor, tensor_divisor     variables that an enclosing test has vouched for
ALSO_KNOWN_AS = {
    "s": ("cell", "positive"),
    "v": ("own",),
    "n": ("tensor_index", "tensor_divisor"),
    "int": ("index", "divisor"),
}

# How often a program has each feature. Few at a time find more than all at once, and are refused less.
FEATURES = {
    "data": 0.95,  # Tests of tensor values.
    "loops": 0.7,
    "exits": 0.6,
    "numbers": 0.5,
    "writes": 0.45,
    "aliases": 0.25,
    "input_writes": 0.15,
    "data_writes": 0.05,
    "containers": 0.25,
    "helpers": 0.2,
    "module": 0.15,
    "buffers": 0.4,  # Of the modules.
    "raises": 0.2,
    "faults": 0.08,  # Indices and divisors that nothing guards.
    "guards": 0.45,
    "ignored_nan": 0.04,
    "dtypes": 0.25,
    "draws": 0.06,  # Random numbers that leave no trace in the results.
    "noise": 0.04,
    "ragged": 0.03,  # Lists that grow and shapes that follow data, which the select form may refuse.
}


class Rule(NamedTuple):
    weight: float
    features: frozenset[str]
    template: str


def rules(text: str) -> list[Rule]:
    """One rule a line: its weight, its features joined by + (or -), and its template."""
    rows = [line.strip().split(maxsplit=2) for line in text.strip().splitlines()]
    return [Rule(float(weight), frozenset(needs.split("+")) - {"-"}, template) for weight, needs, template in rows]


CONSTANTS = {
    "c": ("0.5", "1.5", "0.25", "(-0.75)", "0.9", "2", "(-1)"),
    "edge": ("0.13", "(-0.37)", "0.61", "1.07", "(-0.83)"),
    "k": ("0", "1", "2", "3", "(-1)", "(-2)"),
    "modulus": ("2", "3", "5", "(-3)"),
    "place": ("0", "1", "2", "3", "-1"),
    "order": ("<", ">", "<=", ">="),
    "relation": ("<", ">", "<=", ">=", "==", "!="),
}

# What ends the recursion.
LEAVES = {
    "s": rules("6 - {$s} \n 3 - {$v}[{place}] \n 1 - table[{place}] \n 4 - {$v}[{$index}]"),
    "v": rules("8 - {$v} \n 1 - table \n 1 - m[1] \n 1 module self.gain \n 1 module self.memory"),
    "fresh_s": rules("1 - ({$s} * {c})"),
    "fresh_v": rules("1 - ({$v} * {c}) \n 1 - {$v}.clone()"),
    "n": rules("1 - {$n}"),
    "b": rules("2 - {$b} \n 3 - ({$s} {order} {edge}) \n 2 - ({$n} {relation} {k})"),
    "other": rules("2 - {$other} \n 1 - {$s}.to(OTHER)"),
    "int": rules("5 - {$int} \n 1 - {k} \n 2 numbers int({$n})"),
    "float": rules("5 - {$float} \n 1 - {edge} \n 2 numbers float({$s})"),
    "bool": rules("3 - {$bool} \n 1 - ({$int} {relation} {k}) \n 1 data bool({b}) \n 0.2 - (x.dim() == 1)"),
    "at": rules("2 - {place} \n 6 - {$index}"),
    "test": rules("4 data {b} \n 2 - {$bool} \n 1 - ({$int} {relation} {k}) \n 0.2 - (x.size(0) {relation} 4)"),
}

EXPRESSIONS = {
    "s": rules("""
        6 - {fresh_s}
        2 - {v}[{at}]
        0.5 - m[{int} % 3, {at}]
        1 - ({s} if {test} else {s})
        2 - {$pair}[0]
        6 - {v}[{$tensor_index}]
        3 - table[int({$tensor_index})]
    """),
    "fresh_s": rules("""
        3 - ({s} + {s})
        2 - ({s} - {s})
        2 - ({s} * {s}.tanh())
        2 - ({s} * {c} + {edge})
        0.5 - ({c} - {s})
        1 - ({s} / ({s}.abs() + 1))
        1 - {s}.sin()
        0.5 - {s}.cos()
        0.5 - {s}.sigmoid()
        0.5 - (-{s}.abs()).exp()
        0.5 - torch.maximum({s}, {s})
        0.5 - torch.where({b}, {s}, {s})
        2 - {v}.sum()
        0.5 - {v}.mean()
        0.5 - {v}.max()
        0.5 - torch.dot({v}, {v}.tanh())
        1 - ({s} + {int})
        3 numbers ({s} * math.tanh({float}))
        2 numbers ({float} - {s})
        0.5 numbers torch.tensor({float}, dtype=REAL)
        2 dtypes {other}.to(REAL)
        2 dtypes ({s} + {n})
        1 dtypes ({s} * {b})
        10 - {$positive}.log()
        10 - {$positive}.sqrt()
        8 - (table[0] / {$positive})
        6 - torch.log({$positive} * (table[1].abs() + 1))
        0.1 guards torch.linalg.cholesky((m @ m.t()).tanh() * 0.3 + torch.eye(3, dtype=REAL))[2, 1]
        3 - torch.linalg.cholesky({$positive}.reshape(1, 1))[0, 0].clone()
        4 draws ({s} * (torch.rand_like({s}) < 2))
        4 noise ({s} + torch.rand_like({s}))
        4 ragged {$v}[x > {edge}].sum()
    """),
    "v": rules("""
        6 - {fresh_v}
        1 - ({v} if {test} else {v})
        0.5 - m[{int} % 3]
        3 - {$list}[{int} % 2]
        3 - {$list}[1]
    """),
    "fresh_v": rules("""
        3 - ({v} + {v})
        2 - ({v} - {s})
        2 - ({v} * {s}.tanh())
        1 - ({v} * {v}.sigmoid())
        1 - {v}.sin()
        0.5 - {v}.relu()
        0.5 - {v}.flip(0)
        0.3 - {v}.cumsum(0)
        0.3 - {v}.softmax(0)
        1 - (weight @ {v}.tanh())
        0.5 - torch.cat([{v}[2:], {v}[:2]])
        0.5 - torch.where({v} > {edge}, {v}, {s})
        0.5 - torch.zeros_like({v})
        0.5 - torch.ones(4, dtype=REAL)
        2 numbers ({v} + {float})
        1 numbers torch.full_like({v}, {float})
        4 - (table * {$positive}.log())
        4 - (weight @ ({v}.tanh() / {$positive}))
        3 - torch.stack({$list}).sum(0)
        3 noise ({v} + torch.randn_like({v}))
    """),
    "n": rules("""
        2 - ({n} + {n})
        1 - ({n} - {k})
        1 - ({n} * {k})
        1 - ({n} // {modulus})
        2 - ({n} % {modulus})
        0.5 - {n}.abs()
        1 - ({n} + {int})
        1 - ({n} if {test} else {n})
        0.5 - ({v} > {edge}).sum().to(WHOLE)
        1 dtypes ({s} + {edge}).to(WHOLE)
        1 dtypes ({n} + {b})
        8 - ({n} // {$tensor_divisor})
        8 - ({n} % {$tensor_divisor})
        4 - ({n} // {$divisor})
    """),
    "b": rules("""
        4 - ({s} {order} {edge})
        3 - ({s} {order} {s} + {edge})
        3 - ({n} {relation} {k})
        1 - ({n} {relation} {n})
        1 - ({v} {order} {edge}).any()
        0.5 - ({v} {order} {edge}).all()
        0.5 - ({b} & {b})
        0.5 - ({b} | {b})
        0.5 - (~{b})
        1 numbers ({s} {order} {float} + {edge})
        1 dtypes ({other} {order} {edge})
    """),
    "other": rules("""
        1 - {s}.to(OTHER)
        1 - ({other} * {c})
        1 - ({other} + {other}.tanh())
        1 numbers ({other} + {float})
        1 numbers torch.tensor({float}, dtype=OTHER)
        1 - ({other} if {test} else {other})
    """),
    "int": rules("""
        2 - ({int} + {int})
        1 - ({int} * {k} - 1)
        1 - ({int} // {modulus})
        1 - ({int} % {modulus})
        0.5 - (-{$int})
        0.5 - abs({int})
        1 - min({int}, {int})
        1 - max({int}, {k})
        1 - ({int} if {test} else {int})
        0.5 - int({bool})
        0.3 - len({v})
        3 numbers int({n})
        1 numbers int({n}.item())
        1 numbers int({s} + {edge})
        0.5 numbers math.floor({float} + {edge} / 3)
        0.5 numbers math.ceil({float} + {edge} / 3)
        0.5 numbers int({float} + {edge} / 3)
        0.5 numbers int(x.argmax())
        3 - {$pair}[1]
        8 - ({int} // {$divisor})
        8 - ({int} % {$divisor})
        3 ragged len(torch.nonzero({v} > {edge}))
    """),
    "float": rules("""
        2 - ({float} + {float})
        1 - ({float} * {c})
        1 - ({float} - {int})
        1 - ({int} / {modulus})
        0.5 - float({int})
        0.5 - ({float} ** 2 / 8)
        1 - math.sqrt(abs({float}) + 0.5)
        1 - math.sin({float})
        0.5 - math.exp(-abs({float}))
        1 - min({float}, {float})
        0.5 - max({float}, {edge})
        1 - ({float} if {test} else {float})
        3 numbers float({s})
        1 numbers float({s}.item())
        5 numbers math.log(float({$positive}))
        4 - ({float} / {$divisor})
    """),
    "bool": rules("""
        2 data bool({b})
        2 - ({int} {relation} {int})
        1 - ({float} {order} {float} + {edge} / 3)
        1 - (not {bool})
        1 - ({bool} and {bool})
        1 - ({bool} or {bool})
        0.3 numbers torch.equal({n}, {n})
        2 - ({$optional} is None)
    """),
    "at": rules("2 - {place} \n 2 - {int} % 4 \n 0.5 - {int} % 4 - 4 \n 1 numbers int({n}) % 4"),
    "test": rules("""
        8 data {b}
        3 - {bool}
        2 - ({test} and {test})
        2 - ({test} or {test})
        1 - (not {test})
        0.5 data {n}
        0.3 data ({v}[:1] > {edge})
    """),
    "cell": rules("4 - {fresh_s} \n 1 - torch.zeros((), dtype=REAL) \n 4 aliases {$own}[{at}] \n 2 aliases {$cell}"),
    "own": rules("""
        4 - {fresh_v}
        1 - torch.zeros(4, dtype=REAL)
        3 aliases {$own}
        5 aliases ({$own} if {test} else {$own})
        2 aliases ({$own} if {test} else {fresh_v})
        1 aliases {$own}.view(-1)
    """),
    "pair": rules("3 - ({s}, {int}) \n 1 - ({$pair} if {test} else ({s}, {int}))"),
    "list": rules("3 - [{v}, {v}] \n 1 - [{$list}[1], {v}]"),
    "optional": rules("2 - None \n 3 - {v}"),
}

# What keeps a variable small when a loop assigns it again and again.
TAMED = {
    "s": ("{}.tanh()", "{}.clamp(-3, 3)", "{}.sin()"),
    "v": ("{}.tanh()", "{}.clamp(-3, 3)"),
    "other": ("{}.tanh()",),
    "n": ("({} % 7 - 2)",),
    "int": ("({} % 7 - 2)", "max(min({}, 5), -5)"),
    "float": ("max(min({}, 3.0), -3.0)", "math.sin({})"),
}

# A written value is fresh, since ATen rejects a write that overlaps its source.
STATEMENTS = rules("""
    4 - total = total + {s}.sin()
    1 - {=int} += 1
    1 numbers {=int} -= {int} % 3
    4 writes {$own}[{at}] = {s}.sin()
    1 writes {$own}[{at}] = {c}
    1 writes {$own}[{at}] += {s}.sin()
    1 writes+numbers {$own}[{at}] = math.sin({float})
    3 writes {$own}[{$tensor_index}] = {s}.sin()
    2 writes {$own}.add_({v}.sin())
    1 writes {$own}.mul_({s}.tanh())
    1 writes {$own}.copy_({v}.sin())
    0.5 writes {$own}.neg_()
    0.3 writes {$own}.zero_()
    0.5 writes {$own}.clamp_(-0.8, 0.8)
    0.5 writes {$own}[x > {edge}] = {c}
    1 writes {$own}[1:3] = {v}.sin()[:2]
    1 writes {$own}[2:].mul_(-0.5)
    0.5 writes {$own}.view(2, 2)[{int} % 2].sub_({s}.sin())
    1 writes {=own} += {v}.sin()
    2 writes {$cell}.add_({s}.sin())
    1 writes {$cell}.fill_({c})
    6 writes+data_writes {$own}.data.copy_({v}.sin())
    3 writes+data_writes {$own}.data.mul_(0.5)
    4 module+buffers self.memory.mul_(0.5).add_({v}.sin().detach())
    2 module+buffers self.memory[{at}] = {s}.sin().detach()
    2 module+buffers self.memory.data.copy_({v}.sin())
    2 - {=s}, {=int} = {$pair}
    2 - {$list}[{int} % 2] = {v}.tanh()
    2 raises assert {test} or {test} or {test}, "{message}"
    3 faults total = total + {v}[int({n})].sin()
    2 faults total = total + {v}[{n}].sin()
    2 faults total = total + ({n} // {n})
    2 faults total = total + ({int} // {int})
    2 faults+writes {$own}[int({n})] = {c}
""")

# The kind of a variable that a test vouches for: its first value, and that test.
GUARDS = {
    "positive": ("{fresh_s}", "{0} > 0.13"),
    "index": ("({int} + int({n}))", "({0} >= 0 and {0} < 4)"),
    "tensor_index": ("({n} + 1).long()", "({0} >= 0 and {0} < 4)"),
    "divisor": ("({int} % 3 - int({n}) % 2)", "{0} != 0"),
    "tensor_divisor": ("({n} % 3 - 1)", "{0} != 0"),
}
