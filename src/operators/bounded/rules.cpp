#include "operators/bounded/rules.h"

#include <torch/csrc/jit/runtime/custom_operator.h>

#include "operators/script_library.h"
#include "support/per_process.h"

namespace cfopt {
namespace {

torch::jit::Operator primitive(const char* schema) {
  const auto run = [](torch::jit::Stack&) { throw std::logic_error("only a rule for bounded tensors may call this"); };
  return {schema, run, c10::AliasAnalysisKind::CONSERVATIVE};
}

const torch::jit::RegisterOperators primitives({
    // All that is held, and the reverse.
    primitive("cf::padded(Tensor x) -> Tensor"),
    primitive("cf::bounded(Tensor padded, int[] sizes) -> Tensor"),
    // A view whose start follows the data. Its elements are fetched at each use.
    primitive("cf::window(Tensor x, int dim, int start, int length, int bound) -> Tensor"),
    primitive("cf::is_window(Tensor x) -> bool"),
    // What is known while the program is specialised. `most` refuses if there is no bound.
    primitive("cf::bounds(Tensor x) -> int[]"),
    primitive("cf::varies(int number) -> bool"),
    primitive("cf::same(int a, int b) -> bool"),
    primitive("cf::most(int number) -> int"),
    primitive("cf::most.tensor(Tensor x) -> int"),
    // Unless it holds, the program raises.
    primitive("cf::require(bool holds, str message) -> ()"),
    // Unless it holds, the sample leaves its kernel. Lowered code then raises, or for `presume` goes on.
    primitive("cf::assume(bool holds, str message) -> ()"),
    primitive("cf::presume(bool holds) -> ()"),
});

struct BoundedScripts : ScriptLibrary {
  BoundedScripts()
      : ScriptLibrary(
            c10::str(kPaddingScripts, kMovementScripts, kSelectionScripts, kNumericScripts, kCompositeScripts)) {}
};

struct Group {
  std::vector<std::string_view> names;
  PaddedUse use;
};

using enum PaddedUse::Kind;
using enum PaddedUse::Fill;

const std::vector<Group> kPaddedUses{
    {{"alias", "clone", "contiguous", "cpu", "cuda", "data", "detach", "positive", "to", "_to_copy", "type_as"},
     {KeepsSizes}},
    {{"empty_like", "full_like", "ones_like", "zeros_like", "cumsum", "tril", "triu"}, {KeepsSizes}},
    {{"cummax", "cummin", "logcumsumexp"}, {KeepsSizes, Zero}},
    {{"cumprod"}, {KeepsSizes, One}},
    {{"softmax", "_softmax", "log_softmax", "_log_softmax"}, {KeepsSizes, Lowest}},
    {{"sum", "nansum", "any", "_is_any_true", "count_nonzero", "frobenius_norm"}, {Reduces, Zero}},
    {{"prod", "all", "_is_all_true"}, {Reduces, One}},
    {{"logsumexp"}, {Reduces, Lowest}},
    {{"amax", "max", "argmax"}, {Reduces, Lowest, true}},
    {{"amin", "min", "argmin"}, {Reduces, Highest, true}},
    {{"empty", "full", "ones", "zeros", "new_empty", "new_full", "new_ones", "new_zeros"}, {Makes}},
    {{"Bool", "Float", "FloatImplicit", "Int", "IntImplicit", "ScalarImplicit", "item", "is_nonzero",
      "_local_scalar_dense"},
     {Reads}},
};

}  // namespace

torch::jit::Function* findBoundedScript(const std::string& name) {
  return perProcess<BoundedScripts>().find(name);
}

std::vector<torch::jit::Function*> boundedRulesOf(std::string_view name) {
  std::vector<torch::jit::Function*> rules;
  for (auto* rule = findBoundedScript(c10::str("on_", name)); rule != nullptr;
       rule = findBoundedScript(c10::str("on_", name, "__", rules.size() + 1))) {
    rules.push_back(rule);
  }
  return rules;
}

const PaddedUse* paddedUseOf(std::string_view name) {
  const auto group =
      std::ranges::find_if(kPaddedUses, [&](const Group& each) { return std::ranges::count(each.names, name) > 0; });
  return group != kPaddedUses.end() ? &group->use : nullptr;
}

}  // namespace cfopt
