#include "runtime/executor.h"

#include "runtime/batch.h"
#include "runtime/process.h"
#include "runtime/rehearsal.h"
#include "runtime/vmap_layer.h"
#include "support/errors.h"
#include "support/location.h"

namespace cfopt {
namespace {

/// An integer that differs by sample, and that ATen needs, may take this many values.
constexpr int64_t kMaxGroups = 256;

constexpr auto isSpread = isBoxed<Spread>;

bool isSpreadNumber(const IValue& leaf) {
  return isSpread(leaf) && unbox<Spread>(leaf)->isNumber();
}

Stack spreadOver(const Rows& rows, c10::ArrayRef<IValue> trees) {
  return mapLeavesOf(trees, isBatchedLeaf,
                     [&](const IValue& leaf) { return box(Spread(rows, *unbox<Batched>(leaf))); });
}

Stack gatherAt(const Rows& rows, const Stack& trees) {
  return mapLeavesOf(trees, isSpread, [&](const IValue& leaf) { return box(unbox<Spread>(leaf)->at(rows)); });
}

/// What some rows made of the outputs of a block.
struct Path {
  Rows rows;
  Stack values;
};

class Execution {
 public:
  Execution(const Plan& plan, Trace& trace) : plan_(plan), trace_(trace) {}

  Stack runBlock(Block* block, const Stack& parameters, const Rows& rows) {
    for (size_t i = 0; i < parameters.size(); ++i) values_[block->inputs()[i]] = parameters[i];
    return runSteps(plan_.stepsOf(block), block->outputs(), rows);
  }

 private:
  IValue valueOf(const Value* value) const {
    return value->node()->kind() == prim::Constant ? *torch::jit::toIValue(value) : values_.at(value);
  }

  Stack valuesOf(c10::ArrayRef<Value*> values) const {
    return c10::fmap(values, [&](const Value* value) { return valueOf(value); });
  }

  static Stack mergePaths(const Rows& rows, const std::vector<Path>& paths, const Node* node) {
    if (paths.size() == 1 && paths[0].rows == rows) return paths[0].values;
    Stack merged;
    try {
      for (size_t i = 0; i < paths[0].values.size(); ++i) {
        merged.push_back(mergeParts(
            rows, c10::fmap(paths, [&](const Path& path) { return Spread::Part{path.rows, path.values[i]}; })));
      }
    } catch (const Refusal& refusal) {
      throw Refusal(refusal.what(), node);
    }
    return merged;
  }

  Stack runSteps(c10::ArrayRef<Step> steps, c10::ArrayRef<Value*> wanted, const Rows& rows) {
    for (const Step& step : steps) {
      if (Value* number = numberThatMustBeShared(step)) {
        return runByGroups(steps.slice(&step - steps.data()), wanted, number, rows);
      }
      Stack outputs = runStep(step, rows);
      for (size_t i = 0; i < outputs.size(); ++i) values_[step.outputs[i]] = std::move(outputs[i]);
      for (const Value* value : step.dying) values_.erase(value);
    }
    return valuesOf(wanted);
  }

  /// Only kernels can compute with a Python number that differs by sample.
  Value* numberThatMustBeShared(const Step& step) const {
    if (step.kind == Step::Kind::Kernel || step.kind == Step::Kind::ControlFlow || plan_.isSingle()) return nullptr;
    const Symbol kind = step.nodes[0]->kind();
    const bool looksUp = kind == aten::__getitem__ || kind == prim::TupleIndex;
    if (kind == prim::RaiseException || (step.kind == Step::Kind::Plumbing && !looksUp)) return nullptr;
    for (Value* input : step.inputs) {
      if (looksUp ? isSpreadNumber(valueOf(input)) : anyLeaf(valueOf(input), isSpreadNumber)) return input;
    }
    return nullptr;
  }

  /// Runs the steps once for each value that `number` takes, on the rows that have that value.
  Stack runByGroups(c10::ArrayRef<Step> steps, c10::ArrayRef<Value*> wanted, Value* number, const Rows& rows) {
    const Node* user = steps[0].nodes[0];
    const IValue spread = valueOf(number);
    const bool hasWrites = !plan_.aliases().containerWrites().empty();
    const at::Tensor numbers = isSpread(spread) ? unbox<Spread>(spread)->at(rows).samples : at::Tensor();
    const bool canGroup = numbers.defined() && !numbers.is_floating_point() && !hasWrites;
    const at::Tensor distinct = canGroup ? std::get<0>(at::_unique(numbers)) : at::Tensor();
    if (!canGroup || distinct.numel() > kMaxGroups)
      throw Refusal("it takes a Python number that differs by sample", user);

    const auto before = values_;
    std::vector<Path> paths;
    for (const at::Tensor& value : distinct.unbind()) {
      const Rows group = rowsWhere(rows, numbers == value);
      values_[number] = value.item();
      paths.push_back({group, runSteps(steps, wanted, group)});
      values_ = before;
    }
    return mergePaths(rows, paths, user);
  }

  Stack runStep(const Step& step, const Rows& rows) {
    if (step.kind == Step::Kind::Kernel) return runKernel(step, rows);
    trace_.add(step, rows->count());
    Node* node = step.nodes[0];
    if (step.kind == Step::Kind::ControlFlow) return node->kind() == prim::If ? runIf(node, rows) : runLoop(node, rows);
    const Stack inputs = valuesOf(step.inputs);
    if (plan_.isSingle()) return step.interpreter->run(inputs);
    if (node->kind() == prim::RaiseException) throw SampleFailed(rows->sampleAt(0));
    if (node->kind() == prim::Uninitialized) return Stack(step.outputs.size(), box(Absent()));
    try {
      return runOperator(step, inputs, rows);
    } catch (const Interrupted&) {
      throw;
    } catch (const Refusal&) {
      throw;
    } catch (const std::exception& error) {
      throw Refusal(lastLineOf(error), node);
    }
  }

  Stack runOperator(const Step& step, Stack inputs, const Rows& live) {
    const bool isShared = std::ranges::none_of(inputs, [](const IValue& input) { return anyLeaf(input, isSpread); });
    if (step.reusesInput() && !isSpread(inputs[0])) {
      inputs[0] =
          isShared
              ? inputs[0].toTensor().clone()
              : box(Spread(live, {repeated(inputs[0], live->count()).samples.clone(at::MemoryFormat::Contiguous)}));
    }
    if (step.kind == Step::Kind::Plumbing) return step.interpreter->run(inputs);
    const Spread* viewed =
        step.kind == Step::Kind::View && !isShared ? unbox<Spread>(valueOf(step.nodes[0]->input(0))) : nullptr;
    const Rows rows = viewed != nullptr ? viewed->rows() : live;
    const Stack arguments = gatherAt(rows, inputs);
    const auto run = [&](Stack operands) { return step.interpreter->run(std::move(operands)); };
    const Stack outputs = isShared ? run(arguments) : runUnderVmap(arguments, rows->count(), Randomness::Error, run);
    requireTypesOfOneSample(step, arguments, outputs);
    return spreadOver(rows, outputs);
  }

  /// Some batching rules promote a sample's 0-d tensor as if it had dimensions, and a slice may have been cut short.
  static void requireTypesOfOneSample(const Step& step, const Stack& arguments, const Stack& outputs) {
    bool isTyped = step.reusesInput();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto type = step.outputs[i]->type()->cast<c10::TensorType>();
      if (!type || !type->isComplete()) continue;
      isTyped = true;
      const at::Tensor& tensor = *tensorOf(outputs[i]);
      if (type->scalarType() != tensor.scalar_type() ||
          *type->sizes().concrete_sizes() != tensor.sizes().slice(outputs[i].isTensor() ? 0 : 1))
        throw Refusal("it gives another dtype or shape than the typed graph has", step.nodes[0]);
    }
    if (isTyped || step.kind != Step::Kind::Operator) return;
    std::set<at::ScalarType> dtypes;
    bool hasScalar = false;
    for (const IValue& argument : arguments) {
      const at::Tensor* tensor = tensorOf(argument);
      if (tensor == nullptr || tensor->scalar_type() == at::kBool) continue;
      dtypes.insert(tensor->scalar_type());
      hasScalar |= !argument.isTensor() && tensor->dim() == 1;
    }
    if (!hasScalar || dtypes.size() < 2) return;
    const auto haveOneDtype = [](const IValue& a, const IValue& b) {
      return !a.isTensor() || tensorOf(b)->scalar_type() == a.toTensor().scalar_type();
    };
    if (!std::ranges::equal(step.interpreter->run(sampleOf(arguments, 0)), outputs, haveOneDtype)) {
      throw Refusal("vmap would give it another dtype; cast its operands to one", step.nodes[0]);
    }
  }

  Stack runKernel(const Step& step, const Rows& rows) {
    const Stack inputs = valuesOf(step.inputs);
    // The kernel is chosen before anything is gathered, since a kernel that is refused may need little of its inputs.
    const Stack models =
        mapLeavesOf(inputs, isSpread, [&](const IValue& leaf) { return box(unbox<Spread>(leaf)->modelAt(rows)); });
    auto kernel = step.kernels->find(models, Signature(models));
    std::optional<Refusal> refusal =
        kernel->refusal ? kernel->refusal : refusalOfCopies(step, kernel->product->typed());
    if (!refusal) {
      const Stack arguments = gatherAt(rows, inputs);
      const Signature signature(arguments);
      if (!kernel->pattern.matches(signature)) kernel = step.kernels->find(arguments, signature);
      refusal = kernel->refusal ? kernel->refusal : kernel->product->refusalFor(signature);
      const auto flow = std::find_if(step.graph->nodes().begin(), step.graph->nodes().end(), isControlFlow);
      if (!refusal && flow != step.graph->nodes().end())
        refusal = kernel->product->reasonToPreferAten(rows->count(), *flow);
      // The program may have asked for them itself, just before this step.
      if (!refusal && signature.needsGradients() && !plan_.mayRecordKernels())
        refusal.emplace("an operand requires gradients, and may be written before the backward pass");
      if (!refusal) return launch(step, *kernel->product, arguments, signature, rows);
    }
    trace_.addRefusal(step, *refusal);
    return runSteps(plan_.split(step, step.originalOf(refusal->node)), step.outputs, rows);
  }

  /// A kernel's results are copies.
  std::optional<Refusal> refusalOfCopies(const Step& step, const TypedGraph& typed) const {
    const auto alias = std::ranges::find(typed.isAlias, true);
    if (alias == typed.isAlias.end() ||
        (plan_.aliases().tensorWrites().empty() && plan_.aliases().containerWrites().empty()))
      return std::nullopt;
    return Refusal("its result is another name for a tensor that may be written",
                   step.graph->outputs()[alias - typed.isAlias.begin()]->node());
  }

  Stack launch(const Step& step, const CompiledKernel& kernel, const Stack& inputs, const Signature& signature,
               const Rows& rows) {
    trace_.add(step, rows->count());
    try {
      return spreadOver(rows, kernel.run(inputs, signature, rows->count()));
    } catch (const SampleFailed& failure) {
      if (!plan_.isSingle()) throw SampleFailed(rows->sampleAt(failure.sample));
      rehearseOnCpu(*step.graph, "<compiled>", inputs);
      return step.interpreter->run(inputs);
    }
  }

  /// The rows for which `condition` holds, and the others. Either may be null.
  std::array<Rows, 2> divide(const IValue& condition, const Rows& rows) const {
    if (condition.isBool()) return {condition.toBool() ? rows : nullptr, condition.toBool() ? nullptr : rows};
    const at::Tensor mask = unbox<Spread>(condition)->at(rows).samples;
    return {rowsWhere(rows, mask), rowsWhere(rows, mask.logical_not())};
  }

  Stack runIf(Node* node, const Rows& rows) {
    const std::array<Rows, 2> sides = divide(valueOf(node->input(0)), rows);
    std::vector<Path> paths;
    for (const size_t side : {0, 1}) {
      if (sides[side]) paths.push_back({sides[side], runBlock(node->blocks()[side], {}, sides[side])});
    }
    return mergePaths(rows, paths, node);
  }

  IValue goesOn(const IValue& condition, const IValue& trips, int64_t index, const Rows& rows) const {
    if (trips.isInt()) return index < trips.toInt() ? condition : IValue(false);
    if (condition.isBool() && !condition.toBool()) return false;
    at::Tensor mask = unbox<Spread>(trips)->at(rows).samples > index;
    if (!condition.isBool()) mask &= unbox<Spread>(condition)->at(rows).samples;
    return box(Spread(rows, {mask, true}));
  }

  /// Some of the live rows, as a subset of the loop's own, so that neither sets nor values of past trips pile up.
  Path detach(const Rows& some, const Stack& carried, const Rows& live, const Rows& loopRows) const {
    if (live == loopRows || some == live) return {some, carried};
    const Rows rows = std::make_shared<RowSet>(loopRows, some->positionsIn(*loopRows));
    return {rows, mapLeavesOf(carried, isSpread, [&](const IValue& leaf) {
              Spread* spread = unbox<Spread>(leaf);
              return spread->rows() == live ? box(Spread(rows, spread->at(some))) : leaf;
            })};
  }

  Stack runLoop(Node* node, const Rows& rows) {
    const IValue trips = valueOf(node->input(0));
    IValue condition = valueOf(node->input(1));
    Path live{rows, valuesOf(node->inputs().slice(2))};
    std::vector<Path> finished;
    for (int64_t index = 0;; ++index) {
      pollInterrupt();
      const auto [staying, leaving] = divide(goesOn(condition, trips, index, live.rows), live.rows);
      if (leaving) finished.push_back(detach(leaving, live.values, live.rows, rows));
      if (!staying) return mergePaths(rows, finished, node);
      live = detach(staying, live.values, live.rows, rows);
      live.values.insert(live.values.begin(), index);
      live.values = runBlock(node->blocks()[0], live.values, live.rows);
      condition = live.values[0];
      live.values.erase(live.values.begin());
      // A merge that waited would hold on to that of the trip before.
      for (const IValue& value : live.values) {
        forEachLeaf(value, [&](const IValue& leaf) {
          if (isSpread(leaf)) unbox<Spread>(leaf)->settle();
        });
      }
    }
  }

  const Plan& plan_;
  Trace& trace_;
  std::unordered_map<const Value*, IValue> values_;
};

}  // namespace

void Trace::add(const Step& step, int64_t samples) {
  Entry& entry = entries_.try_emplace(&step, Entry{.order = entries_.size()}).first->second;
  ++entry.runs;
  entry.samples += samples;
}

void Trace::addRefusal(const Step& kernel, const Refusal& refusal) {
  // The nodes around the one that is to blame are kept out of kernels too, but for no reason of their own.
  const Node* culprit = kernel.originalOf(refusal.node);
  if (refusal.node == nullptr || refusal.node->owningBlock() == kernel.graph->block())
    reasons_.try_emplace(culprit, refusal.what());
}

std::string Trace::str(bool isSingle) const {
  std::map<size_t, std::string> lines;
  for (const auto& [step, entry] : entries_) {
    if (step->kind == Step::Kind::View || step->kind == Step::Kind::Plumbing) continue;
    const Node* first = step->nodes.front();
    std::string line = locate(first).str() + ": ";
    if (step->kind == Step::Kind::ControlFlow) {
      line += first->kind() == prim::If ? "branch" : "loop";
    } else {
      line += c10::str(step->kind == Step::Kind::Kernel ? "kernel for " : "ATen for ", first->kind().toQualString());
      if (step->nodes.size() > 1) line += c10::str(" and ", step->nodes.size() - 1, " more");
    }
    if (!isSingle) line += c10::str(", on ", entry.samples, " samples");
    if (entry.runs > 1) line += c10::str(", in ", entry.runs, " runs");
    for (const Node* node : step->nodes) {
      if (reasons_.contains(node)) line += "; " + reasons_.at(node);
      if (step->kind == Step::Kind::Operator && !mayFitKernel(node)) {
        line += c10::str("; ", node->kind().toQualString(), " has no translation to a kernel");
      }
    }
    lines[entry.order] = line + "\n";
  }
  std::string text;
  for (const auto& entry : lines) text += entry.second;
  return text;
}

Stack execute(const Plan& plan, c10::ArrayRef<IValue> arguments, int64_t samples, Trace& trace) {
  const Rows all = std::make_shared<RowSet>(samples, deviceOfBatch(arguments));
  return gatherAt(all, Execution(plan, trace).runBlock(plan.graph().block(), spreadOver(all, arguments), all));
}

Stack execute(const TypedPlan& plan, c10::ArrayRef<IValue> arguments, int64_t samples, Trace& trace) {
  const TypedGraph& typed = plan.typed;
  const Stack leaves = leavesOf(arguments);
  const Stack outputs =
      execute(plan.plan, c10::fmap(typed.inputLeaves, [&](size_t leaf) { return leaves[leaf]; }), samples, trace);
  Stack results = mapLeavesOf(typed.results, isBoxed<ResultLeaf>,
                              [&](const IValue& leaf) { return outputs[unbox<ResultLeaf>(leaf)->index]; });
  results.insert(results.end(), outputs.end() - std::ssize(typed.writtenLeaves), outputs.end());
  return results;
}

}  // namespace cfopt
