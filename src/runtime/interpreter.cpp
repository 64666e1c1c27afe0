#include "runtime/interpreter.h"

#include <ATen/functorch/BatchedTensorImpl.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/jit_exception.h>

#include "cfopt/vmap.h"
#include "operators/run.h"
#include "passes/support/shield_loops.h"
#include "runtime/process.h"

namespace cfopt {
namespace {

const Symbol kPoll = Symbol::fromQualString("cfopt::poll");
const Symbol kCheckDivisor = Symbol::fromQualString("cfopt::check_divisor");
const Symbol kData = Symbol::fromQualString("cfopt::data");

void checkDivisor(Stack& stack) {
  const Stack operands = torch::jit::pop(stack, 3);
  requireSafeDivision(operands[0], operands[1], operands[2].toBool());
}

/// prim::data does not look inside a batched tensor, whose history and version counter it would therefore keep.
at::Tensor dataOf(const at::Tensor& tensor) {
  const auto* batched = at::functorch::maybeGetBatchedImpl(tensor);
  if (batched == nullptr) return tensor.variable_data();
  return at::functorch::makeBatched(dataOf(batched->value()), batched->bdim(), batched->level());
}

const torch::jit::RegisterOperators guardOperators({
    torch::jit::Operator(
        "cfopt::poll() -> ()", [](Stack&) { pollInterrupt(); }, c10::AliasAnalysisKind::CONSERVATIVE),
    torch::jit::Operator("cfopt::check_divisor(Any a, Any b, bool is_remainder) -> ()", checkDivisor,
                         c10::AliasAnalysisKind::CONSERVATIVE),
    torch::jit::Operator(
        "cfopt::data(Tensor(a) x) -> Tensor(a)", [](Stack& stack) { stack.back() = dataOf(stack.back().toTensor()); },
        c10::AliasAnalysisKind::FROM_SCHEMA),
});

GraphPtr withGuards(Graph& original) {
  GraphPtr graph = original.copy();
  for (Node* node : allNodes(graph->block())) {
    if (node->kind() == prim::Loop) node->blocks()[0]->prependNode(graph->create(kPoll, 0));
    if (node->kind() == kPrimData) {
      const WithInsertPoint before(node);
      node->output()->replaceAllUsesWith(graph->insert(kData, {node->input()}));
    }
    if (!isIntegerDivision(node)) continue;
    const WithInsertPoint before(node);
    Value* isRemainder = graph->insertConstant(node->kind() == aten::remainder);
    graph->insertNode(graph->create(kCheckDivisor, {node->input(0), node->input(1), isRemainder}, 0))
        ->copyMetadata(node);
  }
  shieldLoops(*graph);
  return graph;
}

template <typename Exception>
struct ErrorInSample : Exception, InSample {
  ErrorInSample(const Exception& error, int64_t sample) : Exception(error), InSample{sample} {}
};

}  // namespace

Interpreter::Interpreter(Graph& graph, std::string name) : code_(withGuards(graph), std::move(name)) {}

Stack Interpreter::run(Stack arguments) const {
  const torch::jit::GraphOptimizerEnabledGuard forCallees(false);
  try {
    torch::jit::InterpreterState(code_).run(arguments);
  } catch (const std::exception&) {
    pollInterrupt();  // The interpreter wraps what an operator throws.
    throw;
  }
  return arguments;
}

void rethrowForSample(int64_t sample) {
  const auto located = [&](const std::exception& error) {
    return c10::str("In sample ", sample, " of the batch:\n", error.what());
  };
  try {
    throw;
  } catch (const Interrupted&) {
    throw;
  } catch (const torch::jit::JITException& error) {
    throw ErrorInSample(torch::jit::JITException(located(error), error.getPythonClassName(), error.getOriginalMsg()),
                        sample);
  } catch (const std::runtime_error& error) {
    throw ErrorInSample(std::runtime_error(located(error)), sample);
  } catch (const c10::Error& error) {  // What the interpreter throws in PyTorch 2.16.
    throw ErrorInSample(std::runtime_error(located(std::runtime_error(error.what_without_backtrace()))), sample);
  }
}

}  // namespace cfopt
