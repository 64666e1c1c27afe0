// What each rule says. docs/rules.md is made from this table, and its examples run as tests.
#include "lint/rules.h"

namespace cfopt::linter {
namespace {

constexpr Rule kRules[] = {
    {.code = "CF001",
     .name = "data-branch",
     .summary = "a branch on tensor data",
     .targets = kAllTargets,
     .harm = "a recording keeps only the side that its sample took, or fails; the samples of a batch cannot part ways",
     .rewrite =
         "compute both sides and choose with torch.where, after giving a harmless input to the side that is not taken",
     .details =
         "This covers `if`, `a if c else b`, `and` and `or`, and conditions on a number that came from a tensor.\n"
         "torch.where hides a NaN or an infinity in the side that it drops, but not in that side's gradient. So it is "
         "needed\n"
         "twice wherever the test guards a root, a logarithm or a division.",
     .bad = R"(
def model(x):
    if x.sum() > 0:
        return x / x.sum().sqrt()
    return x - 1
)",
     .good = R"(
def model(x):
    is_positive = x.sum() > 0
    safe_sum = torch.where(is_positive, x.sum(), 1.0)
    return torch.where(is_positive, x / safe_sum.sqrt(), x - 1)
)"},

    {.code = "CF002",
     .name = "data-loop",
     .summary = "a loop whose length or exit follows tensor data",
     .targets = kAllTargets,
     .harm = "a recording keeps the number of trips that its sample made, or fails; a batch has one number of trips",
     .rewrite = "make a fixed number of trips, and with torch.where keep finished values and give their trips a "
                "harmless input",
     .details = "This covers `while`, `range(int(tensor))`, and a `break` or `return` under a condition on data.",
     .bad = R"(
def model(x):
    while x.abs().max() > 1.5:
        x = x / x.abs().max().sqrt()
    return x
)",
     .good = R"(
def model(x):
    for _ in range(128):
        goes_on = x.abs().max() > 1.5
        safe = torch.where(goes_on, x, 1.0)
        x = torch.where(goes_on, safe / safe.abs().max().sqrt(), x)
    return x
)"},

    {.code = "CF003",
     .name = "data-read",
     .summary = "a tensor's value read into Python",
     .targets = kAllTargets,
     .harm = "a recording keeps its sample's value as a constant, or fails; a batch has no single value to give",
     .rewrite = "keep the value in a tensor",
     .details = "This covers `item`, `tolist`, `int`, `float`, `bool`, `torch.equal`, and a tensor passed where an\n"
                "operator takes a number. A value that only decides a branch or loop is reported there instead.\n"
                "Export keeps `item()` as a symbol, so in a script plain arithmetic on it is not reported for export.",
     .bad = R"(
def model(x):
    return x / float(x.abs().max())
)",
     .good = R"(
def model(x):
    return x / x.abs().max()
)"},

    {.code = "CF004",
     .name = "data-shape",
     .summary = "a shape that follows tensor data",
     .targets = kAllTargets,
     .harm = "a batch and a CUDA graph have one shape; a trace fixes the size once Python reads it",
     .rewrite = "keep the full size, and mask the inputs with torch.where, as well as the results",
     .details = "This covers `nonzero`, `unique`, an index that is a mask, and their kin. For trace and export it is\n"
                "reported only if the size is read into Python. TorchScript holds no dtypes, so an index that is an\n"
                "argument may be a mask too: write `index.long()` if it is not.",
     .bad = R"(
def model(x):
    return x[x > 0].sqrt().sum()
)",
     .good = R"(
def model(x):
    safe = torch.where(x > 0, x, 1.0)
    return torch.where(x > 0, safe.sqrt(), 0.0).sum()
)"},

    {.code = "CF005",
     .name = "module-state",
     .summary = "code that follows state which the module itself changes",
     .targets = kRecorders,
     .harm = "a recording replays what this call did, while later calls should do something else",
     .rewrite = "keep the state in a buffer, update it in place and choose with torch.where; or pass it in and out",
     .details = "This covers a branch, loop or Python number that follows a buffer or attribute which the method\n"
                "writes, such as an `initted` flag. It also covers an attribute that one call assigns and the next\n"
                "reads, since no recording holds the assignment.",
     .bad = R"(
class Centre(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("initted", torch.tensor(False))
        self.register_buffer("mean", torch.tensor(0.0))

    def forward(self, x):
        if not self.initted:
            self.mean.copy_(x.mean())
            self.initted.fill_(True)
        return x - self.mean


model = Centre()
)",
     .good = R"(
class Centre(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("initted", torch.tensor(False))
        self.register_buffer("mean", torch.tensor(0.0))

    def forward(self, x):
        self.mean.copy_(torch.where(self.initted, self.mean, x.mean()))
        self.initted.fill_(True)
        return x - self.mean


model = Centre()
)"},

    {.code = "CF006",
     .name = "conditional-write",
     .summary = "a write under a condition on tensor data",
     .targets = kAllTargets,
     .harm = "a recording makes the write always or never; computing both sides would make it for every sample",
     .rewrite = "write on every path, with torch.where between the new value and the old",
     .details = "This covers in-place changes to a tensor, list, dict or attribute from outside the branch or loop.",
     .bad = R"(
def model(x):
    y = x.clone()
    if x.sum() > 0:
        y[0] = 0.0
    return y
)",
     .good = R"(
def model(x):
    y = x.clone()
    y[0] = torch.where(x.sum() > 0, 0.0, y[0])
    return y
)"},

    {.code = "CF007",
     .name = "conditional-raise",
     .summary = "a raise or assert on tensor data",
     .targets = kAllTargets,
     .harm = "a recording loses the check, or fails; vmap cannot test it",
     .rewrite = "return the outcome of the check, and test it in the caller",
     .details = "A branch that does nothing but raise gets this rule and not CF001. `torch._assert_async` is no\n"
                "substitute, since TorchScript deletes it.",
     .bad = R"(
def model(x):
    assert x.isfinite().all(), "not finite"
    return x * 2
)",
     .good = R"(
def model(x):
    return x * 2, x.isfinite().all()
)"},

    {.code = "CF008",
     .name = "conditional-random",
     .summary = "random numbers drawn under a condition on tensor data",
     .targets = kAllTargets,
     .harm = "a recording draws always or never, so it and every later draw differ from the original's",
     .rewrite = "draw before the condition, on every path",
     .details = "Dropout counts, unless its `training` argument is the constant `False`.",
     .bad = R"(
def model(x):
    if x.sum() > 0:
        x = x + torch.randn_like(x)
    return x
)",
     .good = R"(
def model(x):
    noise = torch.randn_like(x)
    return torch.where(x.sum() > 0, x + noise, x)
)"},

    {.code = "CF009",
     .name = "conditional-collective",
     .summary = "a collective under a condition on tensor data",
     .targets = kAllTargets,
     .harm = "processes whose data differ make different calls, and hang or mix up their messages",
     .rewrite = "make the call on every path, outside the condition",
     .details = "This covers the operators of the `c10d` namespaces.",
     .bad = R"(
def model(x):
    if x.sum() > 0:
        x = torch.ops._c10d_functional.all_reduce(x, "sum", "0")
    return x
)",
     .good = R"(
def model(x):
    total = torch.ops._c10d_functional.all_reduce(x, "sum", "0")
    return torch.where(x.sum() > 0, total, x)
)"},

    {.code = "CF010",
     .name = "unused-call",
     .summary = "a call to a torch.jit.unused function that can be reached",
     .targets = kAllTargets,
     .harm = "scripting replaced the function with a raise, so the model fails when it gets here",
     .rewrite = "make the function scriptable, or guard the call with `if not torch.jit.is_scripting()`",
     .details = "A call is not reported if the module's saved flags rule it out. `training` may be either value.",
     .bad = R"(
@torch.jit.unused
def plot(x: torch.Tensor) -> None:
    print(x.numpy())


def model(x):
    if x.dim() == 1:
        plot(x)
    return x * 2
)",
     .good = R"(
@torch.jit.unused
def plot(x: torch.Tensor) -> None:
    print(x.numpy())


def model(x):
    if not torch.jit.is_scripting():
        plot(x)
    return x * 2
)"},

    {.code = "CF011",
     .name = "hidden-tensor",
     .summary = "a tensor that TorchScript makes where a tracer cannot see",
     .targets = kTrace | kExport | kVmap,
     .harm = "the trace runs without an error and gives wrong values",
     .rewrite = "use torch.full, torch.stack or a buffer for torch.tensor, and detach() for .data",
     .details =
         "`make_fx` records `torch.tensor([...])` as uninitialised memory, and `torch.tensor(0.0)` as one\n"
         "constant, so that a write to it reaches the next call. With `pre_dispatch=True`, as in export, it takes\n"
         "`x.data` for a constant. vmap raises at `.data`.",
     .bad = R"(
def model(x):
    return x[:2] * torch.tensor([1.0, 2.0])
)",
     .good = R"(
def model(x):
    return x[:2] * torch.arange(1.0, 3.0)
)"},

    {.code = "CF012",
     .name = "shape-branch",
     .summary = "a branch or loop on the size of an input",
     .targets = kRecorders,
     .harm = "a recording is fixed at its sample's size, and is wrong or fails at another",
     .rewrite = "use operators that work on the whole dimension, or record once for each size",
     .details = "This rule is off unless you pass `--dynamic-shapes` or select it. Ranks, dtypes and checks that only\n"
                "raise are not reported.",
     .bad = R"(
def model(x):
    total = torch.zeros([])
    for i in range(x.size(0)):
        total = total + x[i]
    return total
)",
     .good = R"(
def model(x):
    return x.sum(0)
)"},
};

}  // namespace

std::span<const Rule> allRules() {
  return kRules;
}

}  // namespace cfopt::linter
