// Undoes outline-regions, so that a file lowered for a tracer compiles and lowers even if it keeps no original.
//
//   y, = cf::cond(c, "<region>", [x], [], [])    ->    y = f(x) if bool(c) else x
//   cf::check(ok, "bad {}", [n], kind)           ->    if not bool(ok): raise kind("bad {}".format(n.item()))
//
// It also writes the functional forms of writes as the writes, since vmap or autograd gets each of them wrong.
//
//   y = x.select_scatter(v, 0, i)                ->    y = x.clone(); y.select(0, i).copy_(v)
#include <torch/csrc/jit/ir/constants.h>

#include "cfopt/error.h"
#include "operators/operators.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"
#include "passes/support/region_format.h"
#include "support/location.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

void expandRegion(Node* node) {
  const auto text = torch::jit::toIValue(node->input(1));
  if (!text)
    throw Error(locate(node).str() +
                ": the region of a cf:: operator is not a constant; lower the original model again");
  const WithInsertPoint place(node);
  const std::vector<Value*> arguments = {node->input(0), node->input(2), node->input(3), node->input(4)};
  Value* results = torch::jit::insertGraph(*node->owningGraph(), *readRegion(text->toStringRef()), arguments)[0];
  node->output()->replaceAllUsesWith(results);
}

void expandCheck(Node* node) {
  Node* branch = Emitter::before(node).branch(Emitter::before(node).op(aten::Bool, {node->input(0)}));
  const Emitter emit = Emitter::atEnd(branch->blocks()[1], node);
  std::vector<Value*> pieces = {node->input(1)};
  if (Node* values = node->input(2)->node(); values->kind() == prim::ListConstruct) {
    for (Value* value : values->inputs()) pieces.push_back(emit.op(aten::item, {value}));
  }
  Value* message =
      pieces.size() == 1
          ? pieces[0]
          : emit.insert(emit.graph().create(aten::format, pieces))->output()->setType(c10::StringType::get());
  const auto kind = torch::jit::toIValue(node->input(3));
  const bool wasOperator = kind && kind->toStringRef().empty();
  Node* raise = emit.raise(message, wasOperator ? emit.constant("RuntimeError") : node->input(3));
  if (wasOperator) raise->i_(cf::paraphrase, 1);
}

bool expandFunctionalWrite(Node* node) {
  static const std::map<Symbol, Symbol> views = {{aten::select_scatter, aten::select},
                                                 {aten::slice_scatter, aten::slice},
                                                 {aten::diagonal_scatter, aten::diagonal}};
  const bool putsByMask = node->kind() == aten::index_put &&
                          std::ranges::any_of(node->input(1)->node()->inputs(),
                                              [](const Value* index) { return isMask(index) == IsMask::Yes; });
  const bool isWhole = putsByMask || (node->kind() == aten::copy && isTensor(node->input(0)));
  if ((!isWhole && !views.contains(node->kind())) || argumentNamed(node, "out") != nullptr) return false;
  const Emitter emit = Emitter::before(node);
  std::vector<Emitter::Argument> operands = Emitter::inputsOf(node);
  Value* copy = emit.op(aten::clone, {node->input(0)});
  operands[0] = copy;
  if (isWhole) {
    emit.op(putsByMask ? aten::index_put_ : aten::copy_, operands);
  } else {
    operands.erase(operands.begin() + 1);
    Value* part = emit.op(views.at(node->kind()), operands);
    emit.op(aten::copy_, {part, emit.op(aten::reshape_as, {node->input(1), part})});
  }
  node->output()->replaceAllUsesWith(copy);
  return true;
}

bool expandOnce(Graph& graph) {
  bool found = false;
  for (Node* node : allNodes(graph.block())) {
    const Symbol kind = node->kind();
    const Emitter emit = Emitter::before(node);
    if (kind == cf::cond || kind == cf::while_loop) {
      expandRegion(node);
    } else if (kind == cf::check) {
      expandCheck(node);
    } else if (kind == cf::absent) {
      node->output()->replaceAllUsesWith(emit.absent(c10::TensorType::get()));
    } else if (kind == cf::size) {
      node->output()->replaceAllUsesWith(emit.op(prim::NumToTensor, {emit.op(aten::size, Emitter::inputsOf(node))}));
    } else if (kind != cf::fix_shape && !expandFunctionalWrite(node)) {
      continue;
    }
    node->destroy();
    found = true;
  }
  return found;
}

}  // namespace

void expandOperators(const GraphPtr& graph, PassContext& context) {
  while (expandOnce(*graph)) context.changed = true;
  removeDeadCode(*graph);
}

}  // namespace cfopt
