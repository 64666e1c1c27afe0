// Replaces operators that vmap or a tracer cannot see through.
//
//   x.data                 ->   x.detach()                     vmap refuses .data; a tracer loses track of it
//   x.numel()              ->   the product of x.size()        vmap refuses it, and a few other queries
//   x[mask] = 0            ->   x.copy_(where(mask, 0, x))     vmap refuses a bool index
//   x.max()                ->   x.amax()                       vmap gives one of several ties the whole gradient
//   one_hot(x, n)          ->   x[..., None] == arange(n)      one_hot reads its values to check them
//   torch.tensor([a, b])   ->   stack([full(a), full(b)])      a tracer records an empty tensor, or a shared one
//
// For a tracer, it also guards the size of an indexed tensor where the graph cannot tell whether the index is a mask.
#include <torch/csrc/jit/ir/constants.h>

#include "analysis/dependence.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/number_rules.h"
#include "support/location.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// The numbers of a list, which may have been built at run time, as one tensor.
Value* stackAtRunTime(const Emitter& emit, Value* data, const Aliases& aliases) {
  if (isPythonNumber(data)) return tensorOfPlainNumber(emit, data);
  Node* list = data->node();
  const auto changes = [&](const Aliases::Write& write) { return aliases.upstream({write.target}).contains(data); };
  const bool isLiteral =
      list->kind() == prim::ListConstruct && std::ranges::none_of(aliases.containerWrites(), changes);
  if (isLiteral && !list->inputs().empty()) {
    std::vector<Value*> parts;
    for (Value* element : list->inputs()) parts.push_back(stackAtRunTime(emit, element, aliases));
    return emit.op(aten::stack, {emit.list(c10::TensorType::get(), parts)});
  }
  Value* parts = emit.list(c10::TensorType::get(), {});
  Value* length = emit.op(aten::len, {data});
  Value* always = emit.constant(true);
  Node* loop = emit.insert(emit.graph().create(prim::Loop, {length, always}, 0));
  Block* body = loop->addBlock();
  body->registerOutput(always);
  const Emitter inside = Emitter::atEnd(body, loop);
  Value* element = inside.op(aten::__getitem__, {data, body->addInput()->setType(c10::IntType::get())});
  inside.op(aten::append, {parts, stackAtRunTime(inside, element, aliases)});
  TypePtr number = data->type();
  while (number->cast<c10::ListType>()) number = number->containedType(0);
  return emit.helper("stack_or_empty", {parts, tensorOfPlainNumber(emit, emit.absent(number))});
}

Value* traceableTensor(Node* node, const Aliases& aliases) {
  const bool isFactory = node->kind() == aten::tensor || node->kind() == aten::as_tensor;
  if (!isFactory || isTensor(node->input(0)) || node->input(0)->type()->str().starts_with("complex")) return nullptr;
  const Emitter emit = Emitter::before(node);
  Value* tensor =
      emit.helper("as_tensor", {stackAtRunTime(emit, node->input(0), aliases), node->input(1), node->input(2)});
  Value* requiresGrad = argumentNamed(node, "requires_grad");
  if (requiresGrad == nullptr || torch::jit::constant_as<bool>(requiresGrad) == false) return tensor;
  return emit.op(aten::requires_grad_, {tensor, requiresGrad});
}

void guardUnknownMasks(Graph& graph, const Aliases& aliases) {
  const Dependence certain(graph, aliases, true);
  const Dependence possible(graph, aliases, true, IsMask::Unknown);
  for (Node* node : allNodes(graph.block())) {
    const bool measures = node->kind() == aten::size || node->kind() == kNumel || node->kind() == aten::len ||
                          node->kind() == aten::unbind || node->kind() == aten::split || node->kind() == aten::chunk;
    if (!measures || !isTensor(node->input(0))) continue;
    Value* tensor = node->input(0);
    if (!possible.follows(tensor, Source::Length) || certain.follows(tensor, Source::Length)) continue;
    const Emitter emit = Emitter::before(node);
    emit.op(cf::fix_shape,
            {tensor, locate(node).str() + ": this size follows a bool index, and the trace has fixed it; write "
                                          "the index as `mask != 0`, so that cf-opt can tell that it is a mask"});
  }
}

/// vmap has no rule for these queries when TorchScript makes them.
Value* batchableQuery(Node* node) {
  static const std::map<std::pair<Symbol, size_t>, std::string> helpers = {
      {{kNumel, 1}, "count"},
      {{aten::is_floating_point, 1}, "is_floating"},
      {{Symbol::aten("is_contiguous"), 1}, "is_contiguous"},
      {{aten::stride, 2}, "stride"}};
  const auto found = helpers.find({node->kind(), node->inputs().size()});
  const bool isNamed = node->inputs().size() == 2 && !isPythonNumber(node->input(1));
  return found == helpers.end() || isNamed ? nullptr
                                           : Emitter::before(node).helper(found->second, Emitter::inputsOf(node));
}

/// The `i` of `x[i]` or `x[i] = ...`, if it is one tensor.
Value* onlyIndex(const Node* node) {
  if ((node->kind() != aten::index && node->kind() != aten::index_put_) || !isTensor(node->input(0))) return nullptr;
  Node* indices = node->input(1)->node();
  const bool isOne = indices->kind() == prim::ListConstruct && indices->inputs().size() == 1;
  return isOne && isTensor(indices->input()) ? indices->input() : nullptr;
}

void rewriteIndexing(Node* node, Value* index, PassContext& context) {
  // Under vmap, ATen's own message for `x[i]` would count the batch among the dimensions.
  if (!context.tracing() && isMask(index) != IsMask::Yes && !node->hasAttribute(cf::foreseen)) {
    Emitter::before(node).helper("check_index", {node->input(0), index});
    context.changed = true;
  }
  const bool stores = node->kind() == aten::index_put_ && torch::jit::constant_as<bool>(node->input(3)) == false;
  if (!stores || isMask(index) == IsMask::No) return;
  Emitter::before(node).helper("store_indexed", {node->input(0), index, node->input(2)});
  node->output()->replaceAllUsesWith(node->input(0));
  node->destroy();
  context.changed = true;
}

Value* replacementOf(Node* node, const Aliases& aliases, const PassContext& context) {
  if (node->kind() == kPrimData) {
    if (context.forRuntime) return nullptr;
    // A module's own tensors are not batched, and only .data lets autograd overlook a write to them.
    const bool isAttribute = aliases.base(node->input())->node()->kind() == prim::GetAttr;
    return context.tracing() || !isAttribute ? Emitter::before(node).op(aten::detach, {node->input()}) : nullptr;
  }
  if (node->kind() == aten::one_hot && sizingOperands(node).empty()) {
    return Emitter::before(node).helper("one_hot", Emitter::inputsOf(node));
  }
  const bool isExtreme = node->kind() == aten::max || node->kind() == aten::min;
  if (isExtreme && node->inputs().size() == 1 && isTensor(node->input()) && !context.forExport) {
    return Emitter::before(node).op(node->kind() == aten::max ? aten::amax : aten::amin, {node->input()});
  }
  Value* tensor = context.tracing() ? traceableTensor(node, aliases) : nullptr;
  return tensor != nullptr || context.forExport ? tensor : batchableQuery(node);
}

}  // namespace

void replaceOpaqueOperators(const GraphPtr& graph, PassContext& context) {
  const Aliases aliases(*graph);
  context.changed |= context.tracing();
  if (context.tracing() && !context.forExport) guardUnknownMasks(*graph, aliases);
  for (Node* node : allNodes(graph->block())) {
    if (Value* replacement = replacementOf(node, aliases, context)) {
      node->output()->replaceAllUsesWith(replacement);
      context.changed = true;
    }
  }
  for (Node* node : allNodes(graph->block())) {
    if (Value* index = onlyIndex(node)) rewriteIndexing(node, index, context);
  }
  removeDeadCode(*graph);
}

}  // namespace cfopt
