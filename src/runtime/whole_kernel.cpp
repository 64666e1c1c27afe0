#include "runtime/whole_kernel.h"

#include "archive/methods.h"
#include "cfopt/error.h"
#include "runtime/batch.h"
#include "runtime/plan.h"
#include "specialise/program.h"
#include "support/devices.h"
#include "support/refusal.h"
#include "translate/backward/backward.h"

namespace cfopt {
namespace {

struct Subject {
  Subject(const torch::jit::Module& module, const std::string& method, Stack given, const BatchDims& inDims,
          c10::DeviceType device)
      : arguments(std::move(given)), settings{{.device = device}, translate::Size::Utmost, false, true} {
    const Program program(findMethod(module, method).function(), module);
    graph = program.graph();
    moveConstants(*graph, device);
    const size_t positional = arguments.size();
    program.completeArguments(arguments, {});
    markBatched(arguments, positional, inDims, program.schema());
    program.appendState(arguments);
  }

  GraphPtr graph;
  Stack arguments;
  translate::Settings settings;
};

}  // namespace

kernel::Kernel wholeKernel(const torch::jit::Module& module, const std::string& method, Stack arguments,
                           const BatchDims& inDims, c10::DeviceType device) {
  const Subject subject(module, method, std::move(arguments), inDims, device);
  try {
    translate::Translation translation = translate::translate(*subject.graph, subject.arguments, subject.settings);
    translation.typed.requireSomeResult();
    return std::move(translation.kernel);
  } catch (const Refusal& refusal) {
    throw Error("the program cannot be one kernel: " + refusal.describe());
  }
}

kernel::Kernel wholeBackwardKernel(const torch::jit::Module& module, const std::string& method, Stack arguments,
                                   const BatchDims& inDims, c10::DeviceType device) {
  Subject subject(module, method, std::move(arguments), inDims, device);
  subject.arguments = mapTensors(subject.arguments, [](const at::Tensor& tensor, size_t) {
    return tensor.detach().requires_grad_(tensor.is_floating_point());
  });
  subject.settings.differentiates = true;
  subject.settings.standsAlone = false;
  const at::AutoGradMode records(true);
  try {
    const translate::Translation forward = translate::translate(*subject.graph, subject.arguments, subject.settings);
    forward.typed.requireSomeResult();
    return translate::translateAllBackward(forward, Signature(subject.arguments), subject.settings).kernel;
  } catch (const Refusal& refusal) {
    throw Error("the backward pass cannot be one kernel: " + refusal.describe());
  }
}

std::string typedGraphText(const torch::jit::Module& module, const std::string& method, Stack arguments,
                           const BatchDims& inDims, c10::DeviceType device) {
  Subject subject(module, method, std::move(arguments), inDims, device);
  try {
    return translate::translate(*subject.graph, subject.arguments, subject.settings).typed.str();
  } catch (const Refusal&) {
    subject.settings.reader = Reader::Executor;
  }
  try {
    return TypedPlan(*subject.graph, subject.arguments, subject.settings).typed.str();
  } catch (const Refusal& refusal) {
    throw Error("the program has no typed graph for these arguments: " + refusal.describe());
  }
}

}  // namespace cfopt
