#include "analysis/effects.h"

#include <ATen/core/function.h>

#include <algorithm>

#include "operators/operators.h"
#include "operators/script_library.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

bool managesGradMode(const Value* context) {
  const auto type = context->type()->cast<c10::ClassType>();
  return type && type->name() && type->name()->qualifiedName().starts_with("__torch__.torch.autograd.grad_mode.");
}

}  // namespace

bool handlesNoGradContext(const Node* node) {
  if (node->kind() != prim::CreateObject && node->inputs().empty()) return false;
  const Value* context = node->kind() == prim::CreateObject ? node->outputs()[0] : node->input(0);
  return managesGradMode(context) && context->type()->expectRef<c10::ClassType>().name()->name() == "no_grad";
}

bool isHelperCall(const Node* node) {
  if (node->kind() != prim::CallFunction) return false;
  const auto callee = node->input(0)->type()->cast<c10::FunctionType>();
  // Saving renames the helpers of models that were loaded from different files.
  const std::string space = callee ? callee->function()->qualname().prefix() : "";
  return space.substr(0, space.find(".___torch_mangle")) == kHelperNamespace;
}

bool keepsOriginal(const Node* node) {
  const Node* test = node->kind() == prim::If ? node->input()->node() : nullptr;
  return test != nullptr && isHelperCall(test) &&
         test->input(0)->type()->expectRef<c10::FunctionType>().function()->name() == "wants_original";
}

bool isEndOfGradient(const Node* node) {
  return node->kind() == cf::watch || node->kind() == cf::gradient;
}

Effect effectOf(const Node* node) {
  const Symbol kind = node->kind();
  if (kind == prim::RaiseException || kind == cf::check) return Effect::Raise;
  if (kind == aten::warn) return Effect::Warn;
  if (kind == prim::Print) return Effect::Print;
  if (kind == prim::SetAttr) return Effect::SetAttribute;
  if (kind == prim::Enter || kind == prim::Exit) {
    return managesGradMode(node->input(0)) ? Effect::GradMode : Effect::Unknown;
  }
  if (isEndOfGradient(node)) return Effect::Unknown;
  if (isControlFlow(node) || isHelperCall(node) || cf::isOurs(kind)) return Effect::None;

  const std::string_view name = kind.toQualString();
  const std::string_view space = name.substr(0, name.find(':'));
  if (space.find("c10d") != std::string_view::npos) return Effect::Collective;
  if (space != "aten" && space != "prim" && space != "quantized") return Effect::Unknown;
  if (name == "aten::is_grad_enabled" || name.starts_with("aten::is_autocast")) return Effect::None;
  if (name == "aten::set_grad_enabled" && node->hasAttribute(cf::balanced)) return Effect::GradMode;
  if (kind == prim::fork || node->hasSideEffects()) return Effect::Unknown;
  if (node->maybeSchema() == nullptr || !node->isNondeterministic()) return Effect::None;
  const Value* dropped = argumentNamed(node, has(node, kMaybeView) ? "p" : "dropout_p");
  return dropped != nullptr && torch::jit::constant_as<double>(dropped) == 0 ? Effect::None : Effect::Random;
}

std::vector<Value*> writtenBy(const Node* node) {
  std::vector<Value*> written;
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr) return written;
  const auto writes = [](const c10::AliasInfo& info) { return info.isWrite(); };
  for (size_t i = 0; i < std::min(schema->arguments().size(), node->inputs().size()); ++i) {
    const c10::AliasInfo* info = schema->arguments()[i].alias_info();
    if (info != nullptr && (writes(*info) || std::ranges::any_of(info->containedTypes(), writes))) {
      written.push_back(node->input(i));
    }
  }
  return written;
}

bool alwaysRaises(const Block* block) {
  for (const Node* node : block->nodes()) {
    if (node->kind() == prim::RaiseException) return true;
    if (node->kind() == prim::If && std::ranges::all_of(node->blocks(), alwaysRaises)) return true;
  }
  return false;
}

}  // namespace cfopt
