#include "lower/for_arguments.h"

#include "archive/arguments.h"
#include "specialise/typed_body.h"
#include "support/location.h"
#include "support/refusal.h"

namespace cfopt {
namespace {

/// Lowers a typed body of the program. Throws Refusal.
LoweredGraph lowerTyped(Graph& body, torch::jit::Function& function, const std::optional<torch::jit::Module>& module,
                        const Stack& arguments, bool takesAnyNumbers, const LowerOptions& options, PassTimes* times) {
  // Lowering adds helpers that ask for shapes and dtypes, so what it gives is specialised in turn.
  return lowerGraph(body, options, times, [&](const GraphPtr& lowered) {
    const Program again(function, module, lowered);
    try {
      return typedBody(again, arguments, {.takesAnyNumbers = takesAnyNumbers, .isLowered = true}).graph;
    } catch (const Refusal& refusal) {
      throw Refusal(refusal.describe());  // Its node is about to go.
    }
  });
}

}  // namespace

std::optional<LoweredGraph> lowerAtBounds(torch::jit::Function& function, const torch::jit::Module& module,
                                          const LowerOptions& options, PassTimes* times) {
  const std::optional<Stack> example = exampleOf(module, function);
  if (!example) return std::nullopt;
  const Program program(function, module);
  try {
    const TypedBody body = typedBody(program, *example, {.takesAnyNumbers = true, .boundsSizes = true});
    if (body.hasBounds) return lowerTyped(*body.graph, function, module, *example, true, options, times);
  } catch (const Refusal& refusal) {
    if (refusal.followsBounds && refusal.node != nullptr)
      return LoweredGraph{nullptr, {{locate(refusal.node), refusal.what(), ""}}};
  }
  return std::nullopt;
}

LoweredGraph lowerForArguments(torch::jit::Function& function, const std::optional<torch::jit::Module>& module,
                               torch::jit::CompilationUnit& unit, const LowerOptions& options, PassTimes* times) {
  // A tracer follows sizes from data by itself.
  const bool boundsSizes = options.target == Target::Vmap;
  if (!options.arguments) {
    const auto bounded =
        module && boundsSizes && !options.passes ? lowerAtBounds(function, *module, options, times) : std::nullopt;
    if (bounded && bounded->remarks.empty()) {
      attachOriginal(*bounded->graph, function, unit);
      return *bounded;
    }
    LoweredGraph lowered = lowerFunction(function, unit, options, times);
    if (bounded) {
      std::erase_if(lowered.remarks, [](const Remark& remark) { return remark.concernsSize; });
      lowered.remarks.insert(lowered.remarks.begin(), bounded->remarks.begin(), bounded->remarks.end());
    }
    return lowered;
  }
  const Stack arguments = fitArguments(*options.arguments, function.getSchema());
  const Program program(function, module);
  std::optional<Remark> remark;
  bool isAboutSize = false;
  for (const bool takesAnyNumbers : {true, false}) {
    try {
      const TypedBody body =
          typedBody(program, arguments, {.takesAnyNumbers = takesAnyNumbers, .boundsSizes = boundsSizes});
      LoweredGraph lowered = lowerTyped(*body.graph, function, module, arguments, takesAnyNumbers, options, times);
      attachOriginal(*lowered.graph, function, unit);
      return lowered;
    } catch (const Refusal& refusal) {
      remark = {locate(refusal.node != nullptr ? refusal.node : program.graph()->return_node()),
                c10::str("the shapes of the arguments were not used, since ", refusal.what()),
                refusal.followsBounds ? "" : "lower it without them"};
      isAboutSize = refusal.followsBounds;
    }
  }
  LoweredGraph lowered = lowerFunction(function, unit, options, times);
  if (isAboutSize) std::erase_if(lowered.remarks, [](const Remark& each) { return each.concernsSize; });
  lowered.remarks.push_back(*remark);
  return lowered;
}

LoweredGraph functionalGraphFor(torch::jit::Function& function, const std::optional<torch::jit::Module>& module,
                                const std::optional<Stack>& arguments) {
  try {
    const auto typed = arguments ? typedBody(Program(function, module), *arguments, {}).graph : nullptr;
    if (LoweredGraph lowered = typed ? functionalGraph(*typed, true) : LoweredGraph(); typed && lowered.remarks.empty())
      return lowered;
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): export can follow sizes that the typed graph cannot hold.
  }
  return functionalGraph(graphOf(function), arguments.has_value());
}

LoweredGraph boundedGraphFor(torch::jit::Function& function, const std::optional<torch::jit::Module>& module,
                             const Stack& arguments) {
  const Program program(function, module);
  try {
    const TypedBody body = typedBody(program, arguments, {.boundsSizes = true, .givesRagged = true});
    return body.hasBounds ? functionalGraph(*body.graph, true) : LoweredGraph();
  } catch (const Refusal& refusal) {
    if (!refusal.followsBounds || refusal.node == nullptr) return {};
    return {nullptr, {{locate(refusal.node), refusal.what(), ""}}};
  }
}

}  // namespace cfopt
