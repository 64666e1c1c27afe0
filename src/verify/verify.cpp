#include "verify/verify.h"

#include <ATen/Context.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <regex>

#include "analysis/calls.h"
#include "archive/methods.h"
#include "support/errors.h"

namespace cfopt {
namespace {

using torch::jit::Module;
using torch::jit::Stack;

struct Outcome {
  Stack arguments;
  IValue result;
  std::optional<std::string> error;
};

Outcome callModel(const Module& module, const std::string& method, const Stack& arguments) {
  resetRandomStream();
  try {
    return {arguments, findMethod(module, method)(arguments), std::nullopt};
  } catch (const std::exception& error) {
    static const std::regex exceptionClasses(R"(^((builtins\.\w+|RuntimeError): )+)");
    return {arguments, {}, std::regex_replace(lastLineOf(error), exceptionClasses, "")};
  }
}

std::optional<std::string> compareErrors(const Outcome& a, const Outcome& b) {
  if (a.error == b.error) return std::nullopt;
  const auto describe = [](const Outcome& outcome) {
    return outcome.error ? "raises \"" + *outcome.error + "\"" : "returns";
  };
  return "the first model " + describe(a) + " and the second " + describe(b);
}

std::vector<at::Tensor> floatTensorsIn(const IValue& value) {
  std::vector<at::Tensor> tensors;
  value.visit([&](const IValue& part) {
    if (part.isTensor() && part.toTensor().defined() && part.toTensor().is_floating_point())
      tensors.push_back(part.toTensor());
    return false;
  });
  return tensors;
}

/// The gradient of a fixed random weighting of the results, by the name of each argument and parameter.
std::map<std::string, at::Tensor> gradientsOf(const Module& module, const std::string& method, const Stack& original) {
  std::vector<std::string> names;
  std::vector<at::Tensor> leaves;
  const Stack arguments = freshArguments(original);
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (at::Tensor& tensor : floatTensorsIn(arguments[i])) {
      names.push_back(
          c10::str("argument ", i + 1, arguments[i].isTensor() ? "" : c10::str(" (tensor ", names.size(), ")")));
      leaves.push_back(tensor.detach().clone().requires_grad_());
      // The argument itself must not be a leaf, or the model could not write to it.
      if (tensor.is_non_overlapping_and_dense()) tensor.copy_(leaves.back());
    }
  }
  for (const auto& parameter : module.named_parameters()) {
    if (!parameter.value.requires_grad()) continue;
    names.push_back("self." + parameter.name);
    leaves.push_back(parameter.value);
  }
  resetRandomStream();
  std::vector<at::Tensor> results = floatTensorsIn(findMethod(module, method)(arguments));
  std::erase_if(results, [](const at::Tensor& result) { return !result.requires_grad(); });
  std::vector<at::Tensor> gradients(leaves.size());
  if (!results.empty() && !leaves.empty()) {
    std::vector<at::Tensor> weights;
    for (const at::Tensor& result : results) {
      resetRandomStream();
      weights.push_back(at::rand(result.sizes(), result.options()) + 0.5);
    }
    gradients = torch::autograd::grad(results, leaves, weights, std::nullopt, false, true);
  }
  std::map<std::string, at::Tensor> byName;
  for (size_t i = 0; i < leaves.size(); ++i)
    byName[names[i]] = gradients[i].defined() ? gradients[i] : at::zeros_like(leaves[i]);
  return byName;
}

/// Works on copies, so that the call that is compared next still finds the state before it.
std::optional<std::string> compareGradients(const Module& first, const Module& second, const std::string& method,
                                            const Stack& call, Tolerance tolerance, Verdict& verdict) {
  std::map<std::string, at::Tensor> expected;
  try {
    expected = gradientsOf(first.deepcopy(), method, call);
  } catch (const std::exception&) {
    return std::nullopt;  // The first model has no gradients here.
  }
  ++verdict.differentiated;
  try {
    for (const auto& [name, gradient] : gradientsOf(second.deepcopy(), method, call)) {
      if (!expected.contains(name)) continue;
      if (auto difference = firstDifference("the gradient of " + name, expected.at(name), gradient, tolerance))
        return difference;
    }
  } catch (const std::exception& error) {
    return "the first model has gradients and the second raises \"" + lastLineOf(error) + "\"";
  }
  return std::nullopt;
}

}  // namespace

Stack freshArguments(const Stack& arguments) {
  const at::NoGradGuard noGrad;
  return IValue(c10::ivalue::Tuple::create(arguments)).deepcopy().toTupleRef().elements().vec();
}

void resetRandomStream() {
  at::manual_seed(0);
}

Verdict verify(const Module& first, const Module& second, const std::string& method, const std::vector<Stack>& calls,
               Tolerance tolerance) {
  for (const auto& model : {first, second}) requireWithinLimits(*findMethod(model, method).graph());
  const torch::jit::GraphOptimizerEnabledGuard plainInterpreter(false);
  const Module a = first.deepcopy();
  const Module b = second.deepcopy();
  Verdict verdict;
  for (size_t i = 0; i < calls.size() && !verdict.difference; ++i) {
    const auto inGradients = compareGradients(a, b, method, calls[i], tolerance, verdict);
    const at::NoGradGuard noGrad;
    const Outcome expected = callModel(a, method, freshArguments(calls[i]));
    const Outcome found = callModel(b, method, freshArguments(calls[i]));
    auto difference = compareErrors(expected, found);
    if (!difference) difference = firstDifference("the result", expected.result, found.result, tolerance);
    for (size_t k = 0; k < calls[i].size() && !difference; ++k) {
      difference = firstDifference(c10::str("after the call, argument ", k + 1), expected.arguments[k],
                                   found.arguments[k], tolerance);
    }
    if (!difference) difference = firstDifference("after the call, self", a._ivalue(), b._ivalue(), tolerance);
    if (!difference) difference = inGradients;
    if (difference) verdict.difference = c10::str("call ", i + 1, " of ", calls.size(), ": ", *difference);
    verdict.raised += expected.error ? 1 : 0;
    verdict.lastError = expected.error.value_or(verdict.lastError);
  }
  return verdict;
}

}  // namespace cfopt
