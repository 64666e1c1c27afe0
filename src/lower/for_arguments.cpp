#include "lower/for_arguments.h"

#include "archive/arguments.h"
#include "specialise/typed_body.h"
#include "support/location.h"
#include "support/refusal.h"

namespace cfopt {

LoweredGraph lowerForArguments(torch::jit::Function& function, const std::optional<torch::jit::Module>& module,
                               torch::jit::CompilationUnit& unit, const LowerOptions& options, PassTimes* times) {
  if (!options.arguments) return lowerFunction(function, unit, options, times);
  const Stack arguments = fitArguments(*options.arguments, function.getSchema());
  const Program program(function, module);
  std::optional<Remark> remark;
  for (const bool takesAnyNumbers : {true, false}) {
    // Lowering adds helpers that ask for shapes and dtypes, so what it gives is specialised in turn.
    const auto specialiseAgain = [&](const GraphPtr& lowered) {
      const Program again(function, module, lowered);
      try {
        return typedBody(again, arguments, takesAnyNumbers, /*isLowered=*/true);
      } catch (const Refusal& refusal) {
        throw Refusal(refusal.describe());  // Its node is about to go.
      }
    };
    try {
      LoweredGraph lowered =
          lowerGraph(*typedBody(program, arguments, takesAnyNumbers), options, times, specialiseAgain);
      attachOriginal(*lowered.graph, function, unit);
      return lowered;
    } catch (const Refusal& refusal) {
      remark = {locate(refusal.node != nullptr ? refusal.node : program.graph()->return_node()),
                c10::str("the shapes of the arguments were not used, since ", refusal.what()), "lower it without them"};
    }
  }
  LoweredGraph lowered = lowerFunction(function, unit, options, times);
  lowered.remarks.push_back(*remark);
  return lowered;
}

LoweredGraph functionalGraphFor(torch::jit::Function& function, const std::optional<torch::jit::Module>& module,
                                const std::optional<Stack>& arguments) {
  try {
    const auto typed =
        arguments ? typedBody(Program(function, module), *arguments, /*takesAnyNumbers=*/false) : nullptr;
    if (LoweredGraph lowered = typed ? functionalGraph(*typed, true) : LoweredGraph(); typed && lowered.remarks.empty())
      return lowered;
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): export can follow sizes that the typed graph cannot hold.
  }
  return functionalGraph(graphOf(function), arguments.has_value());
}

}  // namespace cfopt
