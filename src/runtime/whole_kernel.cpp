#include "runtime/whole_kernel.h"

#include "cfopt/error.h"
#include "runtime/batch.h"
#include "runtime/cuda/launcher.h"
#include "specialise/program.h"
#include "translate/refusal.h"
#include "translate/translate.h"

namespace cfopt {

kernel::Kernel wholeKernel(const torch::jit::Module& module, const std::string& method, Stack arguments,
                           const BatchDims& inDims, c10::DeviceType device) {
  const Program program(module, method);
  const size_t positional = arguments.size();
  program.completeArguments(arguments, {});
  markBatched(arguments, positional, inDims, program.schema());
  program.appendState(arguments);
  const GraphPtr graph = withoutGradModes(*program.graph());
  try {
    if (device == c10::kCUDA) refuseDeviceQueries(*graph);
    translate::Translation translation = translate::translate(
        *graph, arguments, {.size = translate::Size::Utmost, .storesKnownResults = true, .reportsWarnings = false});
    if (translation.alwaysRaises)
      throw Error("the program raises for all arguments of these types; check their dtypes and shapes");
    return std::move(translation.kernel);
  } catch (const translate::Refusal& refusal) {
    throw Error("the program cannot be one kernel: " + refusal.describe());
  }
}

}  // namespace cfopt
