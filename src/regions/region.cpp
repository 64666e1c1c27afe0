#include "regions/region.h"

#include "operators/operators.h"
#include "passes/pipeline.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"
#include "passes/support/region_format.h"
#include "passes/support/shield_loops.h"
#include "support/absent.h"
#include "support/location.h"
#include "support/per_process.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

void takeEveryPath(Node* node, Value* condition) {
  const Emitter emit = Emitter::before(node);
  const bool isLoop = node->kind() == prim::Loop;
  if (isLoop) {
    node->blocks()[0]->inputs()[0]->replaceAllUsesWith(emit.constant(0));
    for (Value* result : node->outputs()) {
      const Carry carry = carryOf(node, result->offset());
      carry.parameter->replaceAllUsesWith(carry.initial);
    }
  }
  for (Block* block : node->blocks()) moveNodes(block, node);
  for (Value* result : node->outputs()) {
    const size_t slot = result->offset();
    Value* first = isLoop ? carryOf(node, slot).next : node->blocks()[0]->outputs()[slot];
    Value* second = isLoop ? carryOf(node, slot).initial : node->blocks()[1]->outputs()[slot];
    if (!result->hasUses()) continue;
    if (isAbsent(first)) std::swap(first, second);
    result->replaceAllUsesWith(
        isTensor(result) ? emit.helper("merge", {condition, first, second, true, true, locate(node).str()}) : first);
  }
  node->destroy();
}

GraphPtr shapesOnly(Graph& region) {
  GraphPtr graph = region.copy();
  for (Node* node : allNodes(graph->block())) {
    if (const Value* device = argumentNamed(node, "device"); device != nullptr) {
      node->replaceInput(*node->schema().argumentIndexWithName("device"),
                         Emitter::before(node).constant(c10::Device(at::kMeta)));
    }
    const Node* read = isControlFlow(node) ? conditionsOf(node)[0]->node() : nullptr;
    if (read != nullptr && read->kind() == aten::Bool && isTensor(read->input(0))) takeEveryPath(node, read->input(0));
  }
  return graph;
}

GraphPtr runnable(Graph& region, Region::Form form) {
  GraphPtr graph = form == Region::Form::Plain     ? region.copy()
                   : form == Region::Form::Batched ? lowerGraph(region).graph
                                                   : shapesOnly(region);
  for (Node* node : allNodes(graph->block())) {
    if (node->kind() == prim::Uninitialized && isTensor(node->output())) {
      node->output()->replaceAllUsesWith(Emitter::before(node).op(cf::absent, {}));
    }
  }
  inlineAllCalls(*graph);
  for (Node* node : allNodes(graph->block())) {
    // Python's signals are looked at in this operator, which the select form has in each loop anyway.
    if (node->kind() != prim::Loop || form != Region::Form::Plain) continue;
    Value* mask = Emitter::before(node).op(aten::zeros, {IValue(std::vector<int64_t>())}, {{"dtype", at::kBool}});
    Emitter::atStart(node->blocks()[0], node).op(aten::_is_any_true, {mask});
  }
  shieldLoops(*graph);
  return graph;
}

}  // namespace

std::shared_ptr<Region> Region::of(const std::string& text) {
  constexpr size_t kMostRegions = 4096;
  struct Known {
    std::mutex mutex;
    std::unordered_map<std::string, std::shared_ptr<Region>> byText;
  };
  auto& [mutex, known] = perProcess<Known>();
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(text); found != known.end()) return found->second;
  if (known.size() >= kMostRegions) known.clear();
  return known.emplace(text, std::make_shared<Region>(readRegion(text))).first->second;
}

std::vector<at::Tensor> Region::run(Form form, torch::jit::Stack arguments) {
  Compiled& compiled = forms_[static_cast<size_t>(form)];
  std::call_once(compiled.once, [&] { compiled.code.emplace(runnable(*graph_, form), "region"); });
  const at::AutoGradMode restoredOnError(at::GradMode::is_enabled());
  torch::jit::InterpreterState(*compiled.code).run(arguments);
  std::vector<at::Tensor> results = arguments.back().toTensorVector();
  // An operator's results may not alias its operands, and a trace relies on their strides.
  for (at::Tensor& result : results) {
    result = result.clone(at::MemoryFormat::Contiguous);
    if (form == Form::Shapes) result = result.to(at::kMeta);
  }
  return results;
}

}  // namespace cfopt
