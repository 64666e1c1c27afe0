"""The right answer, which is the interpreter's on one sample at a time, and what counts as the same."""

import re
import warnings
from dataclasses import dataclass
from functools import cached_property

import torch

import cfopt

from .program import IN_DIMS, EagerProgram, take

# By the narrowest float in the program, since its rounding errors reach results of every dtype.
TOLERANCE = {"float32": 2e-4, "float64": 1e-9}
_INTENDED_ERRORS = re.compile(r"message \d|out of range|out of bounds|ZeroDivisionError|(division|modulo) by")


class Difference(AssertionError):
    """A form and the interpreter disagree. `aspect` stays the same while the program shrinks."""

    def __init__(self, aspect, detail):
        super().__init__(f"{aspect}: {detail}")
        self.aspect = aspect


class NotApplicable(Exception):
    """The interpreter gives no answer to compare this form with."""


@dataclass
class Outcome:
    results: tuple | None
    error: Exception | None
    inputs: tuple
    buffers: list
    next_draw: float
    warnings: set


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def message_of(error):
    """TorchScript quotes the source above the message."""
    return str(error).strip().rpartition("\n")[2]


def buffers_of(module):
    found = dict(module.named_buffers()) if isinstance(module, torch.nn.Module) else {}
    return [found[name] for name in sorted(found)]


def run(function, inputs, buffers=()):
    torch.default_generator.manual_seed(1)
    results = error = None
    with warnings.catch_warnings(record=True) as given:
        warnings.filterwarnings("always", "message")
        try:
            results = tuple(each.detach().clone() for each in as_tuple(function(*inputs)))
        except Exception as caught:
            error = caught
    texts = {str(each.message) for each in given if str(each.message).startswith("message")}
    return Outcome(results, error, inputs, [each.clone() for each in buffers], torch.rand(()).item(), texts)


def loss_of(results):
    return sum((each * each + each).sum() for each in as_tuple(results) if each.is_floating_point())


class Oracle:
    def __init__(self, program, batch=None):
        self.program, self.batch = program, batch or program.batch
        self.rows = list(range(len(self.batch[0])))
        self._script = program.script()
        self._first_buffers = [each.clone() for each in buffers_of(self._script)]
        has_float32 = program.real == "float32" or program.mentions("float32")
        self.tolerance = TOLERANCE["float32" if has_float32 else "float64"]

    def script(self):
        """The program, with its buffers as they were at first."""
        self.reset(buffers_of(self._script))
        return self._script

    def reset(self, buffers):
        for buffer, first in zip(buffers, self._first_buffers, strict=True):
            buffer.detach().copy_(first)

    @cached_property
    def outcomes(self):
        script = self.script()
        with torch.no_grad():
            outcomes = [run(script, take(self.batch, row), buffers_of(script)) for row in self.rows]
        self.script()
        return outcomes

    @property
    def is_sound(self):
        """False if a sample fails by accident, as by a wrong shape, or writes what all share, or does not stack."""
        errors = [message_of(each.error) for each in self.outcomes if each.error is not None]
        layouts = {tuple((t.dtype, t.shape) for t in each.results) for each in self.outcomes if each.error is None}
        shared = [i for i, dim in enumerate(IN_DIMS) if dim is None]
        is_apart = all(torch.equal(each.inputs[i], self.batch[i]) for each in self.outcomes for i in shared)
        is_intended = all(_INTENDED_ERRORS.search(each) for each in errors)
        return is_apart and len(layouts) <= 1 and is_intended and (not errors or self._fails_alike_when_inlined())

    def _fails_alike_when_inlined(self):
        """TorchScript's default executor inlines a call, and then drops an unused result along with its error."""
        script = self.program.script()
        with torch.jit.optimized_execution(True):
            torch._C._jit_pass_inline(script.graph)
        torch._C._jit_pass_dce(script.graph)
        for loop in reversed(script.graph.findAllNodes("prim::Loop")):  # It keeps some whose results are unused.
            if not loop.hasUses() and not re.search(r"\w_\(|append|_set_item|Raise|warn|SetAttr|Call", str(loop)):
                loop.destroy()
        with torch.no_grad():
            failures = [run(script, take(self.batch, row)).error is not None for row in self.rows]
        return failures == [each.error is not None for each in self.outcomes]

    @cached_property
    def good_rows(self):
        return [row for row in self.rows if self.outcomes[row].error is None]

    @torch.enable_grad()
    def gradients(self, function, module, rows):
        """Of the loss over `rows`, for the float inputs and then the module's parameters."""
        leaves = [each.requires_grad_(each.is_floating_point()) for each in take(self.batch, rows)]
        loss = loss_of(function(*(each.clone() for each in leaves)))
        leaves = [each for each in leaves if each.requires_grad]
        leaves += list(module.parameters()) if isinstance(module, torch.nn.Module) else []
        if not isinstance(loss, torch.Tensor) or not loss.requires_grad:
            return [torch.zeros_like(each) for each in leaves]
        return list(torch.autograd.grad(loss, leaves, materialize_grads=True))

    @cached_property
    def sample_gradients(self):
        """By row, less the rows where autograd refuses the original, because of a write in place."""
        if self.program.writes_buffers or self.program.mentions(r"\.data\."):
            return {}  # These writes go behind autograd's back, so they corrupt the interpreter's gradients.
        found, script = {}, self.script()
        for row in self.good_rows:
            torch.default_generator.manual_seed(1)
            try:
                found[row] = self.gradients(script, script, row)
            except RuntimeError as error:
                if not re.search("in-?place", message_of(error)):
                    raise
        return found

    def batch_gradients(self, rows):
        columns = zip(*(self.sample_gradients[row] for row in rows), strict=True)
        batched = sum(dim == 0 and each.is_floating_point() for dim, each in zip(IN_DIMS, self.batch, strict=True))
        return [torch.stack(column) if i < batched else sum(column) for i, column in enumerate(columns)]

    # Comparisons

    def assert_same(self, aspect, got, want, slack=1):
        if len(got) != len(want):
            raise Difference(aspect, f"{len(got)} tensors instead of {len(want)}")
        for i, (one, other) in enumerate(zip(got, want, strict=True)):
            if (one.dtype, one.shape) != (other.dtype, other.shape):
                raise Difference(aspect, f"#{i} is {one.dtype}{[*one.shape]}, not {other.dtype}{[*other.shape]}")
            tolerance = self.tolerance * slack * one.is_floating_point()
            if not torch.equal(one, other) and not torch.allclose(one, other, tolerance, tolerance, equal_nan=True):
                raise Difference(aspect, f"#{i} is {one.tolist()}, not {other.tolist()}")

    def assert_warnings(self, got, wanted):
        if got.warnings != (texts := set().union(*(each.warnings for each in wanted))):
            raise Difference("warnings", f"{got.warnings} instead of {texts}")

    def assert_error(self, got, wanted, own_messages_only=False):
        """`got` must raise one of the errors in `wanted`."""
        messages = [message_of(each).split(": ")[-1] for each in wanted]
        if isinstance(got.error, cfopt.Refused):
            raise got.error
        if got.error is None:
            raise Difference("missing error", f"expected {messages[0]!r}")
        if own_messages_only and not all("message" in each for each in messages):
            return
        if not any(each in message_of(got.error) for each in messages):
            raise Difference("wrong error", f"{message_of(got.error)!r} instead of {messages[0]!r}")

    def assert_right_per_sample(self, function, buffers, functional=False, own_messages_only=False):
        """A functional form stores its writes at the end of a region, so a call that fails may leave them out."""
        outcomes = self.outcomes
        self.reset(buffers)
        for row, want in zip(self.rows, outcomes, strict=True):
            got = run(function, take(self.batch, row), buffers)
            if want.error is not None:
                self.assert_error(got, [want.error], own_messages_only)
                if functional:
                    for buffer, value in zip(buffers, want.buffers, strict=True):
                        buffer.detach().copy_(value)
                    continue
            elif got.error is not None:
                raise got.error
            else:
                self.assert_same("results", got.results, want.results)
                self.assert_warnings(got, [want])
                if got.next_draw != want.next_draw:
                    raise Difference("random stream", f"sample {row} drew another count of numbers")
            self.assert_same("inputs", got.inputs, want.inputs)
            self.assert_same("buffers", got.buffers, want.buffers)

    def require_independent_samples(self):
        if self.program.writes_buffers or self.program.results_are_random:
            raise NotApplicable

    def assert_right_batched(self, function, size):
        """The samples that succeed, repeated to make `size`, must do so together; with one that fails, none may."""
        self.require_independent_samples()
        good = self.good_rows
        if good:
            rows = [good[(i + i // 7) % len(good)] for i in range(size)]
            got, wanted = run(function, take(self.batch, rows)), [self.outcomes[row] for row in rows]
            if got.error is not None:
                raise got.error
            results = [torch.stack(column) for column in zip(*(each.results for each in wanted), strict=True)]
            self.assert_same("results", got.results, results)
            self.assert_warnings(got, wanted)
            columns = zip(IN_DIMS, zip(*(each.inputs for each in wanted), strict=True), strict=True)
            self.assert_same("inputs", got.inputs, [each[0] if d is None else torch.stack(each) for d, each in columns])
        if errors := [each.error for each in self.outcomes if each.error is not None]:
            self.assert_error(run(function, take(self.batch, [i % len(self.rows) for i in range(size)])), errors)

    def without_knife_edges(self):
        """An oracle without the samples whose own results jump when the inputs move by a few rounding errors."""
        step, steady = self.tolerance / 100, set(self.rows)
        for seed in range(8):
            generator = torch.Generator().manual_seed(seed)
            moved = [
                each * (1 + step * torch.randn(each.shape, generator=generator, dtype=each.dtype))
                if each.is_floating_point()
                else each
                for each in self.batch
            ]
            for row, got in enumerate(type(self)(self.program, moved).outcomes):
                want = self.outcomes[row]
                try:
                    self.assert_same("results", got.results or (), want.results or (), slack=10)
                except Difference:
                    steady.discard(row)
        is_of_use = 0 < len(steady) < len(self.rows)
        return type(self)(self.program, take(self.batch, sorted(steady))) if is_of_use else None


class EagerOracle(Oracle):
    def script(self):
        return self.program.script()

    def _fails_alike_when_inlined(self):
        return True

    def assert_error(self, got, wanted, own_messages_only=False):
        super().assert_error(got, wanted, own_messages_only)
        if not own_messages_only and type(got.error) not in map(type, wanted):
            raise Difference("wrong error", f"{type(got.error)} instead of {type(wanted[0])}")


def oracle_for(program, batch=None):
    return (EagerOracle if isinstance(program, EagerProgram) else Oracle)(program, batch)
