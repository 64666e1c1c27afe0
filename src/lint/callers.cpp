#include "lint/callers.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>

#include "analysis/calls.h"
#include "operators/script_library.h"
#include "passes/pipeline.h"
#include "support/location.h"

namespace cfopt::linter {
namespace {

using torch::jit::InlinedCallStack;
using torch::jit::InlinedCallStackPtr;

constexpr char kBeforeModule = '@';

/// One frame holds all that lint asks: the callee, the nearest call in the user's source, and the module's path.
/// libtorch exports no way to make a ModuleInstanceInfo, so the path follows the callee's name.
InlinedCallStackPtr makeFrame(const std::string& callee, const torch::jit::SourceRange& call,
                              const std::string& module) {
  std::string name = callee + kBeforeModule + module;
  return c10::make_intrusive<InlinedCallStack>(nullptr, call, std::nullopt, name);
}

InlinedCallStackPtr frameInside(Node* call, const torch::jit::Function& callee, const std::string& topModule) {
  const InlinedCallStackPtr outer = *call->callstack();
  const std::string module = moduleOf(call);
  const bool entersModule = call->kind() == prim::CallMethod && call->input(0)->type()->is_module();
  const auto path = entersModule ? attributePath(call->input(0)) : std::nullopt;
  const bool isHelpersOwn = isInHelper(call);
  call->setCallStack(makeFrame("", {}, module));
  const Location line = locateExactly(call);
  const bool hasOwnLine = line.line > 0 && !isInPyTorch(line) && !isHelpersOwn;
  return makeFrame(callee.qualname().qualifiedName(), hasOwnLine ? call->sourceRange() : outer->source_range(),
                   path ? childPath(topModule, *path) : module);
}

void enterFrame(Node* node, const InlinedCallStackPtr& frame) {
  node->setCallStack(frame);
  // The body of an unused method is a stub, whose lines are made up.
  if (standsForUnusedCall(node) && frame->source_range().source() &&
      node->input(0)->node()->s(attr::value).starts_with("Cannot call")) {
    node->setSourceRange(frame->source_range());
  }
  for (Block* block : node->blocks()) {
    for (Node* inner : block->nodes()) enterFrame(inner, frame);
  }
}

/// Puts a copy of the forked code before the fork, which keeps it alive. Returns the first node of the copy.
Node* spellOutFork(Node* fork) {
  Node* before = fork->prev();
  const WithInsertPoint here(fork);
  fork->addInput(insertGraph(*fork->owningGraph(), *fork->g(attr::Subgraph), fork->inputs()).at(0));
  fork->removeAttribute(attr::Subgraph);
  for (Node* added = before->next(); added != fork; added = added->next()) enterFrame(added, *fork->callstack());
  return before->next();
}

void inlineWithFrames(Block* block, const std::string& topModule) {
  for (Node* node = block->param_node()->next(); node != block->return_node();) {
    if (node->kind() == prim::fork && node->hasAttribute(attr::Subgraph)) node = spellOutFork(node);
    torch::jit::GraphFunction* callee = calleeOf(node);
    if (callee == nullptr) {
      for (Block* inner : node->blocks()) inlineWithFrames(inner, topModule);
      node = node->next();
      continue;
    }
    const InlinedCallStackPtr frame = frameInside(node, *callee, topModule);
    Node* before = node->prev();
    const WithInsertPoint here(node);
    const auto arguments = node->inputs().slice(node->kind() == prim::CallFunction ? 1 : 0);
    node->output()->replaceAllUsesWith(insertGraph(*block->owningGraph(), graphOf(*callee), arguments).at(0));
    for (Node* added = before->next(); added != node; added = added->next()) enterFrame(added, frame);
    node->destroy();
    node = before->next();
  }
}

/// The interpreter still tests an empty branch, runs a loop and computes the tensors that it carries, where nothing
/// reads them. Normalising would drop those.
void keepUnreadControlFlow(Graph& graph) {
  const auto isEmpty = [](const Block* side) { return side->nodes().begin() == side->nodes().end(); };
  for (Node* node : allNodes(graph.block())) {
    if (node->kind() == prim::If && !node->hasUses() && std::ranges::all_of(node->blocks(), isEmpty))
      node->blocks()[0]->appendNode(graph.create(prim::Print, 0))->copyMetadata(node);
    if (node->kind() != prim::Loop) continue;
    if (!node->hasUses()) graph.create(prim::Print, node->outputs(), 0)->insertAfter(node);
    for (Value* result : node->outputs()) {
      if (isTensor(result) && !result->hasUses()) graph.create(prim::Print, {result}, 0)->insertAfter(node);
    }
  }
}

}  // namespace

GraphPtr inlinedWithCallers(Graph& graph, const std::string& module) {
  requireWithinLimits(graph);
  GraphPtr copy = graph.copy();
  const InlinedCallStackPtr top = makeFrame("", {}, module);
  for (Node* node : copy->nodes()) enterFrame(node, top);
  inlineWithFrames(copy->block(), module);
  keepUnreadControlFlow(*copy);
  return copy;
}

std::string moduleOf(const Node* node) {
  for (; node != nullptr; node = node->owningBlock()->owningNode()) {
    const std::string name = node->callstack() ? (*node->callstack())->function_name() : "";
    if (const size_t at = name.find(kBeforeModule); at != std::string::npos) return name.substr(at + 1);
  }
  return "";
}

bool isInPyTorch(const Location& location) {
  return location.file.find("-packages/torch/") != std::string::npos ||
         location.file.find("-packages\\torch\\") != std::string::npos;
}

bool isInHelper(const Node* node) {
  return node->callstack() && (*node->callstack())->function_name().starts_with(std::string(kHelperNamespace) + '.');
}

bool standsForUnusedCall(const Node* node) {
  if (node->kind() != prim::RaiseException) return false;
  const auto message = torch::jit::toIValue(node->input(0));
  if (!message || !message->isString()) return false;
  return message->toStringRef() == "Cannot call @unused methods" ||
         message->toStringRef() == "This Python function is annotated to be ignored and cannot be run";
}

std::optional<std::string> attributePath(const Value* value) {
  const Node* node = value->node();
  if (node->kind() != prim::GetAttr) {
    const bool isSelf = node == node->owningGraph()->param_node() && value->offset() == 0 && value->type()->is_module();
    return isSelf ? std::optional<std::string>("") : std::nullopt;
  }
  const auto owner = attributePath(node->input());
  return owner ? std::optional(childPath(*owner, node->s(attr::name))) : std::nullopt;
}

std::string childPath(const std::string& parent, const std::string& child) {
  return parent.empty() || child.empty() ? parent + child : parent + '.' + child;
}

}  // namespace cfopt::linter
