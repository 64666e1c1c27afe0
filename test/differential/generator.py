"""Writes a random, well-typed program that always ends, from a seed."""

import random
import re
from contextlib import contextmanager

from . import eager_grammar, grammar, lint_grammar, ragged_grammar
from .program import EagerProgram, Program

MAX_NESTING = 3
_HOLE = re.compile(r"\{([$=]?)([a-z_]+)\}")
_PARAMETERS = "x: Tensor, s: Tensor, n: Tensor, m: Tensor, table: Tensor, weight: Tensor"
_AS_RESULT = {
    "int": "torch.tensor({0})",
    "float": "torch.full((), {0}, dtype=torch.float64)",
    "bool": "torch.tensor({0})",
    "pair": "{0}[0] + {0}[1]",
    "list": "torch.cat({0})",
    "optional": "x * 0 if {0} is None else {0}",
} | ragged_grammar.AS_RESULT
_KIND_FEATURES = {"int": "numbers", "float": "numbers", "bool": "numbers", "other": "dtypes"}
_KIND_FEATURES |= {"own": "writes", "cell": "writes", "pair": "containers", "list": "containers"}
_KIND_FEATURES |= {"optional": "containers"}


def generate(seed: int, dialect: str = "script") -> Program:
    rng, writer = random.Random(seed), _WRITERS[dialect]
    features = {name for name, share in writer.shares.items() if rng.random() < share}
    if features & {"input_writes", "aliases", "data_writes"}:
        features.add("writes")
    if dialect == "ragged":
        features.add("data")
    if "data" not in features:
        features -= {"guards", "ignored_nan"}
    real, other = rng.sample(["float32", "float64"], 2)
    whole = rng.choice(["int64", "int64", "int32"])

    functions, calls = [], []
    arguments = "{v}, {s}, {n}, m, table, weight"
    if "helpers" in features:
        functions.append(writer(rng, features - {"module"}, calls).helper("helper", ""))
        calls.append(f"helper({arguments}, {{int}})")
    if "module" in features:
        functions.append(writer(rng, features, calls).helper("inner", "self, "))
        calls.append(f"self.inner({arguments}, {{int}})")
    functions.append(writer(rng, features, calls).forward("self, " if "module" in features else ""))
    source = "\n\n".join(functions)
    for word, dtype in ("REAL", real), ("OTHER", other), ("WHOLE", whole):
        source = source.replace(word, f"torch.{dtype}")
    return (EagerProgram if dialect == "eager" else Program)(source, seed, real, whole)


class _Function:
    expressions, statements, leaves, tamed = grammar.EXPRESSIONS, grammar.STATEMENTS, grammar.LEAVES, grammar.TAMED
    shares, passages, more_kinds = grammar.FEATURES, (), ()

    def __init__(self, rng, features, calls):
        self.rng, self.features, self.calls = rng, features, list(calls)
        self.kinds = [kind for kind, feature in _KIND_FEATURES.items() if feature in features] + ["s", "v", "n", "b"]
        self.kinds += self.more_kinds
        self.variables = {"x": "v", "s": "s", "n": "n"}
        self.assignable = {"s", "n"}
        self.lines, self.names, self.depth, self.loops, self.budget = [], 0, 0, 0, 0
        self.result = None

    def helper(self, name, receiver):
        self.variables["count"] = "int"
        self.result = lambda: f"total + {self.expression('s', 1)}"
        return self._body(f"def {name}({receiver}{_PARAMETERS}, count: int):", self.rng.randint(2, 4), [])

    def forward(self, receiver):
        if "input_writes" in self.features:
            self.variables["x"] = "own"
        kinds = [self.rng.choice(self.kinds) for _ in range(self.rng.randint(1, 4))]
        kinds += ["own"] * (("writes" in self.features) + ("aliases" in self.features))
        state = {}
        self.result = lambda: ", ".join(
            [f"total + {self.expression('s', 0)}"]
            + [_AS_RESULT.get(kind, "{0}").format(name) for name, kind in state.items()]
        )
        return self._body(f"def forward({receiver}{_PARAMETERS}):", self.rng.randint(4, 13), kinds, state)

    def _body(self, header, statements, kinds, state=None):
        self.emit(header)
        self.depth, self.budget = 1, statements
        self.emit("total = torch.zeros_like(s)")
        for kind in kinds:
            state[self.declare(kind)] = kind
        while self.budget > 0:
            self.statement()
        self.emit(f"return {self.result()}")
        return "\n".join(self.lines) + "\n"

    # Expressions

    def _variables(self, kind, assignable=False):
        if assignable:
            return [name for name, each in self.variables.items() if each == kind and name in self.assignable]
        kinds = (kind, *grammar.ALSO_KNOWN_AS.get(kind, ()))
        return [name for name, each in self.variables.items() if each in kinds]

    def _pick(self, rules):
        rules = [rule for rule in rules if rule.features <= self.features]
        while True:
            (rule,) = self.rng.choices(rules, [each.weight for each in rules])
            if all(self._variables(kind, mark == "=") for mark, kind in _HOLE.findall(rule.template) if mark):
                return rule.template

    def fill(self, template, depth, tame=False):
        def fill_hole(hole):
            mark, kind = hole.groups()
            if mark:
                return self.rng.choice(self._variables(kind, mark == "="))
            if kind == "message":
                return self.name("message ")
            if kind in grammar.CONSTANTS:
                return self.rng.choice(grammar.CONSTANTS[kind])
            text = self.expression(kind, depth)
            return self._tamed(kind, text) if tame else text

        return _HOLE.sub(fill_hole, template)

    def expression(self, kind, depth=2):
        if kind == "s" and depth > 0 and self.calls and self.loops < 2 and self.rng.random() < 0.15:
            return self.fill(self.rng.choice(self.calls), 0) + ".sin()"
        is_leaf = kind in self.leaves and (depth <= 0 or self.rng.random() < 0.2)
        table = self.leaves if is_leaf else self.expressions
        template = self._pick(table[kind])
        return self.fill(template, depth if _HOLE.fullmatch(template) else depth - 1)

    def value_for(self, kind):
        """An expression to store, which does not grow from one trip round a loop to the next."""
        if not self.loops:
            return self.expression(kind)
        if kind in self.leaves:
            return self._tamed(kind, self.expression(kind))
        return self.fill(self._pick(self.expressions[kind]), 1, tame=True)

    def _tamed(self, kind, text):
        return self.rng.choice(self.tamed.get(kind.removeprefix("fresh_"), ("{}",))).format(text)

    # Statements

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def declare(self, kind, value=None):
        name = self.name(kind)
        annotation = ": Optional[Tensor]" if kind == "optional" else ""
        self.emit(f"{name}{annotation} = {value or self.value_for(kind)}")
        self.variables[name] = kind
        if kind not in grammar.GUARDS:
            self.assignable.add(name)
        return name

    @contextmanager
    def nested(self, header, known=None, is_loop=False):
        self.emit(header)
        outer = dict(self.variables)
        self.variables |= known or {}
        self.depth, self.loops = self.depth + 1, self.loops + is_loop
        yield
        self.variables, self.depth, self.loops = outer, self.depth - 1, self.loops - is_loop

    def block(self, may_exit=False):
        for _ in range(self.rng.choice((1, 1, 2, 2, 3)) if self.budget > 0 else 1):
            self.statement()
        if may_exit and self._exits() and self.rng.random() < 0.3:
            self.exit()

    def _exits(self):
        exits = ["return"] + ["break", "break", "continue"] * bool(self.loops) if "exits" in self.features else []
        return exits + ["raise"] * ("raises" in self.features)

    def exit(self):
        word = self.rng.choice(self._exits())
        if word == "raise":
            with self.nested(f"if {self.expression('test', 1)}:"):
                self.emit(self.fill('raise ValueError("{message}")', 0))
        else:
            self.emit(f"return {self.result()}" if word == "return" else word)

    def statement(self):
        self.budget -= 1
        if self.passages and self.depth <= MAX_NESTING and self.loops < 2 and self.rng.random() <= 0.25:
            return self.passage()
        options = {self.simple: 5, self.assign: 4, self.temporary: 1}
        if self.depth <= MAX_NESTING and self.budget > 0:
            options |= {self.branch: 5 if self.depth > 1 else 9, self.early_exit: 2 * bool(self._exits())}
            options |= {self.guard: 4 * ("guards" in self.features), self.unwrap: 3 * bool(self._variables("optional"))}
            options |= {self.ignored_nan: 4 * ("ignored_nan" in self.features)}
            if "loops" in self.features and self.loops < 2:
                options |= {
                    self.counted_loop: 3,
                    self.while_loop: 2,
                    self.growing_list: 2 * ("ragged" in self.features),
                }
                options |= {self.guarded_loop: "guards" in self.features}
        return self.rng.choices(list(options), list(options.values()))[0]()

    def simple(self):
        self.emit(self.fill(self._pick(self.statements), 2))

    def assign(self):
        name = self.rng.choice([each for each in self.variables if each in self.assignable])
        self.emit(f"{name} = {self.value_for(self.variables[name])}")

    def temporary(self):
        self.declare(self.rng.choice(self.kinds))

    def branch(self):
        with self.nested(f"if {self.expression('test')}:"):
            self.block(may_exit=True)
        while self.rng.random() < 0.2:
            with self.nested(f"elif {self.expression('test')}:"):
                self.block(may_exit=True)
        if self.rng.random() < 0.5:
            with self.nested("else:"):
                self.block()

    def early_exit(self):
        with self.nested(f"if {self.expression('test')}:"):
            self.exit()

    def unwrap(self):
        name = self.rng.choice(self._variables("optional"))
        with self.nested(f"if {name} is not None:"):
            self.declare("v", f"{name}.tanh()")
            self.emit(self.fill(f"total = total + {name}[{{at}}].sin()", 1))

    def guard(self):
        """Code that would fail, or give NaN, for the samples that a test keeps away from it."""
        kind = self.rng.choice(["positive", *grammar.GUARDS])
        first_value, test = grammar.GUARDS[kind]
        name = self.name(kind)
        self.emit(f"{name} = {self.fill(first_value, 1)}")
        test, style = test.format(name), self.rng.random()
        if style < 0.25 and "exits" in self.features:
            with self.nested(f"if not {test}:"):
                self.emit("continue" if self.loops else f"return {self.result()}")
            self.variables[name] = kind
            return self.simple()
        if style < 0.5:
            self.variables[name] = kind
            test += f" and {self.expression('test', 3)}"
            del self.variables[name]
        with self.nested(f"if {test}:", {name: kind}):
            self.emit(self.fill("total = total + ({s} + {n} + {int}).sin()", 1))
            self.block(may_exit=True)

    def ignored_nan(self):
        """A NaN made for every sample, and read only by those for which it is a number."""
        value, root = self.name("value"), self.name("root")
        self.emit(f"{value} = {self.expression('fresh_s', 1)}")
        self.emit(f"{root} = {value}.sqrt()")
        with self.nested(f"if {value} > 0.13:"):
            self.emit(f"total = total + {root}")

    def counted_loop(self):
        index, row = self.name("index"), self.name("row")
        headers = [
            (f"for {index} in range({self.rng.randint(0, 4)}):", {index: "index"}),
            (f"for {index} in range(x.size(0)):", {index: "index"}),
            (f"for {index} in range(3, -1, -2):", {index: "index"}),
            (f"for {index}, {row} in enumerate(m):", {index: "index", row: "v"}),
            (f"for {row} in m.unbind(0):", {row: "v"}),
            (f"for {index} in range({self.expression('int', 1)} % 5):", {index: "index"}),
        ]
        if "data" in self.features:
            count = f"min(int({self.expression('n', 1)}), 4)"
            headers += [(f"for {index} in range({count}):", {index: "index"})] * 3
            headers += [(f"for {index} in range({self.expression('int', 0)} % 2, {count}):", {index: "index"})]
        with self.nested(*self.rng.choice(headers), is_loop=True):
            self.block()

    # The shrinker leaves alone the variables named "fuel", which make loops end.

    def while_loop(self):
        fuel = self.name("fuel")
        self.emit(f"{fuel} = {self.rng.choice(['0', '0', 'n % 3'] if 'data' in self.features else ['0'])}")
        tests = [f"{fuel} < 4", self.expression("test")]
        self.rng.shuffle(tests)
        with self.nested(f"while {' and '.join(tests)}:", is_loop=True):
            self.emit(f"{fuel} = {fuel} + 1")
            self.block()

    def guarded_loop(self):
        """A loop that would never end for the samples that skip it."""
        fuel = self.name("fuel")
        self.emit(f"{fuel} = {self.expression('fresh_s', 1)}")
        with self.nested(f"if {fuel} > 0.13:"), self.nested(f"while {fuel} < 2.07:", is_loop=True):
            self.emit(f"{fuel} = {fuel} * 2.5")
            self.block()

    def growing_list(self):
        trail = self.name("trail")
        self.emit(f"{trail} = [s]")
        with self.nested(f"for _ in range(min(int({self.expression('n', 1)}), 3)):", is_loop=True):
            self.emit(f"{trail}.append({self.expression('fresh_s', 1)})")
        self.emit(f"total = total + torch.stack({trail}).sum().sin()")

    def passage(self):
        self.names += 1
        for line in re.sub(r"@(\w+)", rf"\g<1>_{self.names}", self.rng.choice(self.passages)).splitlines():
            if line.strip() not in ("...", "*.."):
                self.emit(self.fill(line, 1))
                continue
            outer, indent = (dict(self.variables), self.depth, self.loops), (len(line) - 3) // 4
            self.depth, self.loops = self.depth + indent, self.loops + ("*" in line)
            self.block()
            self.variables, self.depth, self.loops = outer


def _joined(tables, more):
    return {kind: tables.get(kind, []) + more.get(kind, []) for kind in tables | more}


class _EagerFunction(_Function):
    expressions = _joined(grammar.EXPRESSIONS, eager_grammar.EXPRESSIONS)
    statements, passages = grammar.STATEMENTS + eager_grammar.STATEMENTS, eager_grammar.PASSAGES


class _RaggedFunction(_Function):
    expressions = _joined(grammar.EXPRESSIONS, ragged_grammar.EXPRESSIONS)
    statements, passages = grammar.STATEMENTS + ragged_grammar.STATEMENTS, ragged_grammar.PASSAGES
    leaves, tamed = grammar.LEAVES | ragged_grammar.LEAVES, grammar.TAMED | ragged_grammar.TAMED
    more_kinds = ragged_grammar.KINDS


class _LintFunction(_Function):
    expressions, leaves = grammar.EXPRESSIONS | lint_grammar.EXPRESSIONS, grammar.LEAVES | lint_grammar.LEAVES
    shares, passages = grammar.FEATURES | lint_grammar.FEATURES, lint_grammar.PASSAGES

    def helper(self, name, receiver):
        self.passages = ()
        return super().helper(name, receiver)

    def passage(self):
        super().passage()
        self.passages = ()


_WRITERS = {"script": _Function, "eager": _EagerFunction, "ragged": _RaggedFunction, "lint": _LintFunction}
