"""A random program as source text, with its inputs."""

import linecache
import math
import re
import typing
import zlib
from dataclasses import astuple, dataclass
from functools import cached_property

import torch
from torch import nn

from .eager_grammar import ORACLE, PRELUDE
from .grammar import LENGTH

SAMPLES = 6
IN_DIMS = (0, 0, 0, 0, None, None)  # x, s, n and m differ between samples; table and weight are shared.
_GLOBALS = {"torch": torch, "math": math, "Tensor": torch.Tensor, "Optional": typing.Optional, "ValueError": ValueError}


@dataclass(frozen=True)
class Program:
    """The entry point is `forward`. If that takes `self`, it is a module's, and `inner` is a submodule's forward."""

    source: str
    seed: int
    real: str
    whole: str

    def __str__(self):
        return f"# seed {self.seed}: x, s, m, table and weight are {self.real}, n is {self.whole}\n{self.source}"

    @property
    def may_merge_two_int_dtypes(self):
        """An index is int64 whatever `n` is, and a branch may choose between the two. A batch must then raise."""
        return self.whole == "int32" and self.mentions("tensor_index")

    def mentions(self, pattern):
        return re.search(pattern, self.source) is not None

    @property
    def writes_buffers(self):
        return self.mentions(r"self\.memory(\.mul_|\.data|\[.*\] = )|STATE.* \+=")

    @property
    def draws(self):
        return self.mentions(r"torch\.rand")

    @property
    def results_are_random(self):
        return self.mentions(r"(?<!\* \()torch\.rand")

    @cached_property
    def batch(self):
        generator, real = torch.Generator().manual_seed(self.seed), getattr(torch, self.real)

        def normal(*shape):
            return torch.randn(shape, generator=generator, dtype=real)

        x, s = normal(SAMPLES, LENGTH), normal(SAMPLES)
        x[1, 0] = s[2] = 0
        n = torch.randint(-2, 6, (SAMPLES,), generator=generator, dtype=getattr(torch, self.whole))
        return x, s, n, normal(SAMPLES, 3, LENGTH), normal(LENGTH), normal(LENGTH, LENGTH) / 2

    def script(self):
        texts = {text[4 : text.index("(")]: text for text in re.split(r"^(?=def )", self.source, flags=re.M) if text}
        names = dict(_GLOBALS)
        functions = torch._C.CompilationUnit()
        for name, text in texts.items():
            if not text.startswith(f"def {name}(self"):
                functions.define(text, names.get)
                names[name] = functions.find_function(name)
        if "forward" in names:
            return names["forward"]
        inner = self._module(texts["inner"].replace("def inner", "def forward"), names) if "inner" in texts else None
        return self._module(texts["forward"], names, inner)

    def plain(self):
        """As a Python function, with no annotations on its parameters."""
        return _defined(re.sub(r": (Tensor|int)([,)])", r"\2", self.source), "<random program>", dict(_GLOBALS))[
            "forward"
        ]

    def as_python(self):
        return EagerProgram(*astuple(self))

    def _with_state(self, module, inner):
        values = torch.linspace(-1.1, 0.8, LENGTH, dtype=getattr(torch, self.real)) * (1 if inner is None else -1.3)
        module.gain, module.inner = nn.Parameter(values), inner
        module.register_buffer("memory", values.flip(0))
        return module

    def _module(self, text, names, inner=None):
        module = self._with_state(nn.Module(), inner)
        script = torch.jit._recursive.create_script_module(module, lambda _: [], share_types=False, is_tracing=True)
        script._c._define(script._concrete_type, text, names.get)
        vars(script)["helpers"] = names  # A method does not keep alive the functions that it calls.
        return script


class EagerProgram(Program):
    """Plain Python. Each model of it is new, with state of its own."""

    def script(self):
        return self.plain(ORACLE)

    def plain(self, changes=""):
        names = _defined(PRELUDE, "<prelude>", _GLOBALS | {"__name__": __name__})
        _defined(
            self.source, f"<random program {zlib.crc32(self.source.encode())}>", _defined(changes, "<oracle>", names)
        )

        def module_of(forward, inner):
            return self._with_state(type("Random", (nn.Module,), {"forward": forward})(), inner)

        if not self.mentions(r"def forward\(self"):
            return names["forward"]
        return module_of(names["forward"], module_of(names["inner"], None) if "inner" in names else None)


def _defined(source, file, names):
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)
    return names


def take(batch, rows):
    """Copies of some rows of a batch, or of one sample."""
    return tuple((each if dim is None else each[rows]).clone() for each, dim in zip(batch, IN_DIMS, strict=True))
