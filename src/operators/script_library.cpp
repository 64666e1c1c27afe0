#include "operators/script_library.h"

#include <torch/csrc/jit/frontend/resolver.h>

#include "support/absent.h"
#include "support/jit.h"

namespace cfopt {
namespace {

struct LibraryResolver : torch::jit::Resolver {
  explicit LibraryResolver(ScriptLibrary& library) : library(library) {}

  torch::jit::SugaredValuePtr resolveValue(const std::string& name, torch::jit::GraphFunction& caller,
                                           const torch::jit::SourceRange& /*range*/) override {
    static const std::unordered_map<std::string, IValue> constants = {{"BOOL", at::kBool},
                                                                      {"UINT8", at::kByte},
                                                                      {"INT8", at::kChar},
                                                                      {"INT16", at::kShort},
                                                                      {"INT32", at::kInt},
                                                                      {"INT64", at::kLong},
                                                                      {"HALF", at::kHalf},
                                                                      {"BFLOAT16", at::kBFloat16},
                                                                      {"FLOAT", at::kFloat},
                                                                      {"DOUBLE", at::kDouble},
                                                                      {"STRIDED", at::kStrided},
                                                                      {"ABSENT_RANK", kAbsentRank},
                                                                      {"FLOAT8_E5M2", at::kFloat8_e5m2},
                                                                      {"FLOAT8_E4M3FN", at::kFloat8_e4m3fn}};
    if (name == "torch") return std::make_shared<torch::jit::BuiltinModule>("aten");
    if (name == "prim" || name == "cf") return std::make_shared<torch::jit::BuiltinModule>(name);
    if (constants.contains(name))
      return std::make_shared<torch::jit::SimpleValue>(caller.graph()->insertConstant(constants.at(name)));
    torch::jit::Function* function = library.find(name);
    return function != nullptr ? std::make_shared<torch::jit::FunctionValue>(function) : nullptr;
  }

  ScriptLibrary& library;
};

}  // namespace

torch::jit::Function* ScriptLibrary::find(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const c10::QualifiedName space(kHelperNamespace);
  if (torch::jit::Function* known = unit_.find_function(c10::QualifiedName(space, name))) return known;
  const size_t start = source_.find("\ndef " + name + "(");
  if (start == std::string::npos) return base_ != nullptr ? base_(name) : nullptr;
  const std::string text = source_.substr(start, source_.find("\ndef ", start + 1) - start);
  torch::jit::Function* function =
      unit_.define(space, text + "\n", std::make_shared<LibraryResolver>(*this), nullptr)[0];
  if (mark_ != nullptr) std::ranges::for_each(allNodes(torch::jit::toGraphFunction(*function).graph()->block()), mark_);
  return function;
}

}  // namespace cfopt
