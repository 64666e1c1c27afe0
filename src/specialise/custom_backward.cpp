#include "specialise/custom_backward.h"

#include "specialise/evaluator.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

std::atomic<BackwardCapturer> backwardCapturer = nullptr;

TypedGraph specialiseBackward(const CustomBackward& backward, const Stack& operands, SpecialiseOptions options) {
  const Stack arguments = c10::fmap(backward.graph->inputs(), [&](const Value* input) -> IValue {
    const at::Tensor& operand = operands.at(backward.operands[input->offset()]).toTensor();
    return isTensor(input) ? IValue(at::empty_like(operand, at::kCPU)) : at::zeros({}, operand.scalar_type()).item();
  });
  options.isSingle = true;
  options.differentiates = false;
  options.variableNumbers.assign(arguments.size(), true);
  options.device = operands.at(0).toTensor().device();
  try {
    TypedGraph typed =
        unrollingIfNeeded([&](bool unrolls) { return specialise(*backward.graph, arguments, options, unrolls); });
    typed.requireSomeResult();
    if (!typed.writtenLeaves.empty()) throw Refusal("it writes to a saved tensor");
    return typed;
  } catch (const Refusal& refusal) {
    throw Refusal("in its backward, " + refusal.describe());
  }
}

}  // namespace

void setBackwardCapturer(BackwardCapturer capturer) {
  backwardCapturer = capturer;
}

// The node is left with those inputs that get a gradient, and its Subgraph gives one for each.
void Evaluator::attachBackward(Node* node, const Stack& inputs) {
  const Stack arguments = mapLeavesOf(inputs, isBoxed<Variable>, [](const IValue& leaf) {
    return IValue(at::empty_like(modelOf(leaf).toTensor(), tensorIn(leaf)->device, at::MemoryFormat::Contiguous));
  });
  const CustomBackward backward = backwardCapturer.load()(arguments);
  const TypedGraph typed = specialiseBackward(backward, leavesOf({arguments[0], arguments[2]}), options_);

  const std::vector<Value*> results = typed.graph->outputs().vec();
  while (!typed.graph->outputs().empty()) typed.graph->eraseOutput(0);
  std::vector<Value*> given;
  for (size_t input = 0; input < backward.gradients.size(); ++input) {
    if (!backward.gradients[input]) continue;
    given.push_back(tensorIn(inputs[1].toListRef()[input])->value);
    typed.graph->registerOutput(results.at(*backward.gradients[input]));
  }
  if (given.empty()) throw Refusal("its backward gives no gradient");
  Node* list = residue_.append(prim::ListConstruct, given, 1);
  list->moveBefore(node);
  node->replaceInput(1, list->output()->setType(node->input(1)->type()));
  node->g_(attr::Subgraph, typed.graph);
  node->is_(cf::operands,
            c10::fmap(typed.inputLeaves, [&](size_t leaf) { return static_cast<int64_t>(backward.operands[leaf]); }));
  residue_.typed().backwardChecks.push_back(backward.isCurrent);
}

}  // namespace cfopt
