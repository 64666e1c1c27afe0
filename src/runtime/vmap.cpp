// Each call takes the fastest way that is faithful: one kernel; kernels and ATen; torch.vmap over the select form; or
// the interpreter, sample by sample.

#include "cfopt/vmap.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/functorch/DynamicLayer.h>

#include "archive/methods.h"
#include "cfopt/error.h"
#include "runtime/batch.h"
#include "runtime/counted_draws.h"
#include "runtime/fallback.h"
#include "runtime/process.h"
#include "runtime/ragged.h"
#include "runtime/rehearsal.h"
#include "runtime/vmap_layer.h"
#include "specialise/program.h"
#include "support/errors.h"

namespace cfopt {
namespace {

bool holdsTrainableTensor(const IValue& object) {
  bool found = false;
  std::unordered_set<const void*> seen;
  object.visit([&](const IValue& part) {
    found |= part.isTensor() && part.toTensor().requires_grad();
    return found || (part.isObject() && !seen.insert(part.internalToPointer()).second);  // True stops the descent.
  });
  return found;
}

/// What keeps a call out of generated code, whatever the program is; null if nothing does.
const char* refusalOfCall(const Signature& signature) {
  if (isUnderTransform()) return "it is called under a transform, a tracer or a dispatch mode";
  if (!c10::impl::tls_local_dispatch_key_set().excluded_.has_all(c10::autocast_dispatch_keyset))
    return "it is called under autocast";
  for (const IValue& leaf : signature.leaves) {
    if (at::GradMode::is_enabled() && leaf.isObject() && holdsTrainableTensor(leaf))
      return "gradients are needed of a module that it assigns to or passes on (under torch.no_grad() they are not)";
    const at::Tensor* tensor = tensorOf(leaf);
    if (tensor == nullptr || !tensor->defined()) continue;
    if (tensor->key_set().has(c10::DispatchKey::Python)) return "an argument is a tensor subclass";
    if (tensor->_fw_grad(0).defined()) return "an argument has a forward-mode gradient";
  }
  return nullptr;
}

bool isUnderVmap() {
  return std::ranges::any_of(at::functorch::getDynamicLayerStack(),
                             [](const auto& layer) { return layer.key() == at::functorch::TransformType::Vmap; });
}

/// The state of the default generator of each device that the call may draw from.
class RandomState {
 public:
  RandomState(const Signature& signature, bool matters) {
    if (!matters) return;
    std::unordered_set<c10::Device> devices{c10::Device(c10::kCPU)};
    for (const IValue& leaf : signature.leaves) {
      if (tensorOf(leaf) != nullptr && tensorOf(leaf)->is_cuda()) devices.insert(tensorOf(leaf)->device());
    }
    for (const c10::Device& device : devices) {
      const at::Generator generator = at::globalContext().defaultGenerator(device);
      saved_.emplace_back(generator, generator.clone());
    }
  }

  void restore() {
    const c10::impl::ExcludeDispatchKeyGuard plain(kModes);
    for (auto& [generator, copy] : saved_) generator.set_state(copy.get_state());
  }

  bool hasChanged() const {
    const c10::impl::ExcludeDispatchKeyGuard plain(kModes);
    return std::ranges::any_of(saved_,
                               [](const auto& pair) { return !pair.first.get_state().equal(pair.second.get_state()); });
  }

 private:
  static constexpr c10::DispatchKeySet kModes{c10::DispatchKey::FuncTorchDynamicLayerFrontMode,
                                              c10::DispatchKey::FuncTorchDynamicLayerBackMode,
                                              c10::DispatchKey::Python};
  std::vector<std::pair<at::Generator, at::Generator>> saved_;
};

/// Stacking the samples' results would copy them, so none may be a view of an argument.
IValue withOwnMemory(const IValue& result, const Signature& arguments) {
  return mapLeaves(result, [&](const IValue& leaf) {
    const Batched* batched = unbox<Batched>(leaf);
    if (batched == nullptr || !isPlainMemory(batched->samples)) return leaf;
    const bool isView = std::ranges::any_of(arguments.leaves, [&](const IValue& argument) {
      const at::Tensor* tensor = tensorOf(argument);
      return tensor != nullptr && isPlainMemory(*tensor) && tensor->is_alias_of(batched->samples);
    });
    return isView ? box(Batched{batched->samples.clone(), batched->isNumber}) : leaf;
  });
}

std::string indented(const std::string& lines) {
  std::string text;
  std::istringstream stream(lines);
  for (std::string line; std::getline(stream, line);) text += "  " + line + "\n";
  return text;
}

}  // namespace

class Compiled::Dispatcher {
 public:
  Dispatcher(Program program, VmapOptions options, bool isSingle)
      : program_(std::move(program)),
        options_(std::move(options)),
        isSingle_(isSingle),
        mayPreferAten_(!options_.fullkernel),
        kernels_(program_.graph(), settings(false)),
        diagnoses_(program_.graph(), settings(true)) {}

  /// Lets the program draw in kernels, if the options allow it.
  static std::shared_ptr<Dispatcher> forBatches(Program program, const VmapOptions& options) {
    auto dispatcher = std::make_shared<Dispatcher>(std::move(program), options, false);
    if (options.randomness != Randomness::Different) return dispatcher;
    const CountedDraws& draws = dispatcher->draws_.emplace(*dispatcher->program_.graph());
    if (!draws.hasAny()) return dispatcher;
    dispatcher->counted_ = std::make_shared<Dispatcher>(dispatcher->program_.replacedBy(draws.graph()), options, false);
    dispatcher->counted_->mayPreferAten_ = false;  // It would take each round of the generator as an operator.
    return dispatcher;
  }

  const c10::FunctionSchema& schema() const { return program_.schema(); }

  IValue call(Stack arguments, const torch::jit::Kwargs& keywords) {
    const size_t positional = arguments.size();
    program_.completeArguments(arguments, keywords);
    const int64_t samples = isSingle_ ? 1 : markBatched(arguments, positional, options_.inDims, schema());
    program_.appendState(arguments);

    const InterruptScope scope(options_.interrupted);
    IValue result = run(arguments, samples);
    return isSingle_ ? std::move(result) : placeBatch(result, options_, samples, deviceOfBatch(arguments));
  }

  std::string explain() const {
    std::function<std::string()> latest;
    if (const auto lock = lockCaches(); explanation_) latest = explanation_;
    return latest ? latest() : "It has not been called yet; how it runs depends on the arguments.\n";
  }

 private:
  struct Request {
    const Stack& arguments;  // The inputs of the program's graph.
    const Signature& signature;
    int64_t samples;
    const char* refusal;
    std::vector<std::string> reasons;  // Why each faster way was not taken.
  };

  IValue run(const Stack& arguments, int64_t samples) {
    const Signature signature(arguments);
    Request request{arguments, signature, samples, refusalOfCall(signature)};
    const auto moved = signature.needsUploads() ? program_.withConstantsOnGpu(arguments) : std::nullopt;
    auto result = moved ? tryKernel(request, *moved, Signature(*moved)) : tryKernel(request, arguments, signature);
    if (result) return std::move(*result);
    if (options_.fullkernel) {
      throw NotOneKernel("the program cannot run as one kernel: " + request.reasons.back() +
                         ". Change that, or leave out fullkernel");
    }
    return isSingle_ ? runSingle(request) : withOwnMemory(runBatch(request), signature);
  }

  translate::Settings settings(bool diagnoses) const {
    const auto size = options_.fullkernel ? translate::Size::Utmost : translate::Size::Profitable;
    return {{.isSingle = isSingle_}, size, diagnoses, false, options_.fastmath};
  }

  void record(std::function<std::string()> explanation) {
    const auto lock = lockCaches();
    explanation_.swap(explanation);
  }

  void record(const Request& request, const char* way, std::function<std::string()> details = {}) {
    record([way, reasons = request.reasons, details = std::move(details)] {
      std::string text = c10::str(way, "\n", details ? indented(details()) : "");
      for (const std::string& reason : reasons) text += "Nothing faster was possible: " + reason + "\n";
      return text;
    });
  }

  /// `arguments` are the request's, as a kernel takes them.
  std::optional<IValue> tryKernel(Request& request, const Stack& arguments, const Signature& signature) {
    if (request.refusal != nullptr) {
      request.reasons.emplace_back(request.refusal);
      return std::nullopt;
    }
    const auto found = kernels_.find(arguments, signature);
    if (const auto refusal = found->refusal ? found->refusal : found->product->refusalFor(signature)) {
      request.reasons.push_back(refusal->describe());
      return found->refusal && counted_ ? tryCountedDraws(request, arguments, signature.device()) : std::nullopt;
    }
    const CompiledKernel* kernel = &*found->product;
    if (const auto reason = mayPreferAten_ ? kernel->reasonToPreferAten(request.samples) : std::nullopt) {
      request.reasons.push_back(reason->describe());
      return std::nullopt;
    }
    if (request.samples == 0 && kernel->typed().alwaysRaises) {
      throw Error("the batch is empty, and the program raises for every sample, so the result has no shape");
    }
    record([found] { return "One kernel.\n" + indented(found->product->explanation()); });
    try {
      IValue result = kernel->run(arguments, signature, request.samples)[0];
      if (!kernel->typed().hasBounds) return result;
      return isSingle_ ? trimmedSample(result) : trimmedBatch(result, options_.makeRagged != nullptr);
    } catch (const SampleFailed& failure) {
      return recover(request, arguments, *kernel, failure.sample);
    }
  }

  /// Once a kernel has drawn, any slower way must draw the same, or what makes a sample leave it would become rarer.
  std::optional<IValue> tryCountedDraws(Request& request, const Stack& given, std::optional<c10::Device> device) {
    if (!device || request.samples > INT32_MAX) return std::nullopt;
    const Stack arguments = draws_->withStreams(given, request.samples, *device);
    const Signature signature(arguments);
    const auto found = counted_->kernels_.find(arguments, signature);
    if (const auto refusal = found->refusal ? found->refusal : found->product->refusalFor(signature)) {
      request.reasons.back() = refusal->describe();
      return std::nullopt;
    }
    draws_->drawKeys(arguments, found->product->typed());
    record([counted = counted_] { return counted->explain(); });
    return counted_->run(arguments, request.samples);
  }

  /// Throws the sample's error. If it has none, it only did what the kernel does not cover, such as cut a slice short.
  std::optional<IValue> recover(Request& request, const Stack& given, const CompiledKernel& kernel, int64_t sample) {
    const bool writes = !kernel.typed().writtenLeaves.empty();
    if (writes && !isSingle_ && kernel.failsWithoutWrites()) {  // The slower ways will find the error.
      if (options_.fullkernel)
        runFailedSample(fallbackFor(request.arguments).withScratchCopies(request.arguments), sample);
      request.reasons.push_back(c10::str("sample ", sample, " fails a check in the kernel"));
      return std::nullopt;
    }
    if (!writes && !kernel.translation().raiseStatements.empty()) raiseIfStatementIsReached(given, sample);
    IValue result = runFailedSample(request.arguments, sample);
    request.reasons.push_back(c10::str("sample ", sample, " fails a check in the kernel, but not in the interpreter"));
    if (isSingle_ && !options_.fullkernel) {
      record(request, "The interpreter.");
      return result;
    }
    if (writes)
      throw Error(request.reasons.back() + ", and the arguments are partly written; clone them in the program");
    return std::nullopt;
  }

  /// A `raise` with a fixed message needs none of the sample's work to be done again in the interpreter.
  void raiseIfStatementIsReached(const Stack& batch, int64_t sample) const {
    const Stack arguments = samplesOf(batch, sample, 1);
    const Signature signature(arguments);
    const auto entry = diagnoses_.find(arguments, signature);
    const auto& kernel = entry->product;
    if (!kernel) return;
    const IValue found = kernel->run(arguments, signature, 1)[0];
    const int64_t site = found.isInt() ? found.toInt() : tensorOf(found)->item<int64_t>();
    if (site < 1) return;
    Graph statement;
    const std::function<Value*(Value*)> copyConstant = [&](Value* constant) {
      return statement.appendNode(statement.createClone(constant->node(), nullptr))->output();
    };
    statement.appendNode(
        statement.createClone(const_cast<Node*>(kernel->translation().raiseStatements.at(site - 1)), copyConstant));
    runAs(sample, [&] { return Interpreter(statement, schema().name()).run({}); });
  }

  Stack runAs(int64_t sample, c10::function_ref<Stack()> run) const {
    try {
      return run();
    } catch (const std::exception&) {
      if (isSingle_) throw;
      rethrowForSample(sample);
    }
  }

  /// For a sample that has failed a check in a kernel.
  IValue runFailedSample(const Stack& batch, int64_t sample) {
    const Stack arguments = sampleOf(batch, sample);
    runAs(sample, [&] {
      rehearseOnCpu(*program_.graph(), schema().name(), arguments);
      return Stack();
    });
    return runOriginal(arguments, sample);
  }

  IValue runOriginal(const Stack& arguments, int64_t sample) {
    if (const auto lock = lockCaches(); !original_) original_.emplace(program_.original(), schema().name());
    return runAs(sample, [&] { return original_->run(program_.withSelf(arguments)); })[0];
  }

  const Fallback& fallbackFor(const Stack& arguments) {
    const size_t firstAttribute = schema().arguments().size();
    const std::string key = Fallback::keyFor(arguments, firstAttribute);
    if (const auto lock = lockCaches(); fallbacks_.contains(key)) return *fallbacks_.at(key);
    auto made = std::make_unique<Fallback>(*program_.graph(), arguments, firstAttribute, options_.fastmath);
    const auto lock = lockCaches();
    return *fallbacks_.try_emplace(key, std::move(made)).first->second;
  }

  IValue runSingle(Request& request) {
    if (request.refusal == nullptr) {
      const Fallback& fallback = fallbackFor(request.arguments);
      const Plan& plan = fallback.plan();
      const bool losesGradients = request.signature.needsGradients() && !fallback.planKeepsGradients();
      if (!plan.refusal() && !losesGradients) {
        Trace trace;
        IValue result = execute(plan, request.arguments, 1, trace)[0];
        record(request, "Kernels and ATen.", [trace = std::move(trace)] { return trace.str(true); });
        return result;
      }
      request.reasons.push_back(plan.refusal() ? plan.refusal()->describe()
                                               : "gradients are needed, and it writes in place or uses no_grad");
    } else if (isUnderVmap()) {
      const Rerun::Form& form = fallbackFor(request.arguments).rerun().formFor(Rerun::Way::SelectForm);
      record(request, "The select form, in the interpreter.", [&form] { return form.remarks; });
      return form.interpreter.run(request.arguments)[0];
    }
    record(request, "The interpreter.");
    return runOriginal(request.arguments, 0);
  }

  IValue runBatch(Request& request) {
    const Fallback& fallback = fallbackFor(request.arguments);
    RandomState random(request.signature, fallback.drawsRandomNumbers());
    if (const auto reason = fallback.needsOrder(request.arguments)) {
      request.reasons.push_back(*reason);
    } else {
      if (auto result = tryExecutor(request, fallback)) return std::move(*result);
      if (auto result = trySelectForm(request, fallback)) return std::move(*result);
      random.restore();
    }
    return runSampleBySample(request, fallback, random);
  }

  std::optional<IValue> tryExecutor(Request& request, const Fallback& fallback) {
    if (request.refusal != nullptr || request.samples == 0) return std::nullopt;
    Trace trace;
    try {
      const Stack copies = fallback.withScratchCopies(request.arguments);
      IValue result = fallback.runSteps(copies, request.samples, trace);
      fallback.copyBack(request.arguments, copies);
      record(request, "Kernels and ATen.",
             [trace = std::move(trace), &fallback, isRecorded = request.signature.needsGradients()] {
               if (!isRecorded) return trace.str(false);
               return trace.str(false) +
                      "The backward pass goes back through these steps, each on the same samples.\n" +
                      fallback.rerun().explanation();
             });
      return result;
    } catch (const Refusal& refusal) {
      request.reasons.push_back(refusal.describe());
    } catch (const SampleFailed& failure) {
      const std::optional<int64_t> sample = lowestFailure(request, fallback, failure.sample);
      if (sample) runFailedSample(fallback.withScratchCopies(request.arguments), *sample);
      request.reasons.push_back(c10::str("sample ", failure.sample, " fails in a kernel"));
    }
    return std::nullopt;
  }

  /// The executor stops at the first failure that it meets, which a sample before that one may still be heading for.
  static std::optional<int64_t> lowestFailure(const Request& request, const Fallback& fallback, int64_t sample) {
    while (sample > 0) {
      try {
        Trace unused;
        fallback.runSteps(fallback.withScratchCopies(samplesOf(request.arguments, 0, sample)), sample, unused);
        break;
      } catch (const SampleFailed& earlier) {
        sample = earlier.sample;
      } catch (const Refusal&) {
        return std::nullopt;
      }
    }
    return sample;
  }

  std::optional<IValue> trySelectForm(Request& request, const Fallback& fallback) {
    const Stack copies = fallback.withScratchCopies(request.arguments);
    std::optional<IValue> result;
    try {
      const Rerun::Form& form = fallback.rerun().formFor(Rerun::Way::SelectForm);
      if (!form.remarks.empty()) request.reasons.push_back(form.remarks.substr(0, form.remarks.find('\n')));
      const auto run = [&](Stack wrapped) { return form.interpreter.run(std::move(wrapped)); };
      result = runUnderVmap(copies, request.samples, options_.randomness, run)[0];
    } catch (const Interrupted&) {
      throw;
    } catch (const std::exception& error) {
      // It may be the program's own error, but only the interpreter can tell which sample raises first.
      request.reasons.push_back("the select form failed under vmap: " + lastLineOf(error));
      return std::nullopt;
    }
    const auto isNan = [](const IValue& leaf) { return tensorOf(leaf) != nullptr && holdsNan({*tensorOf(leaf)}); };
    if (fallback.differentiates() && anyLeaf(*result, isNan)) {
      request.reasons.emplace_back(
          "the select form gave a NaN, which a path that a sample did not take may have caused");
      return std::nullopt;
    }
    fallback.copyBack(request.arguments, copies);
    record(request, "torch.vmap over the select form.");
    return result;
  }

  IValue runSampleBySample(const Request& request, const Fallback& fallback, RandomState& random) {
    record(request, "Sample by sample, in the interpreter.");
    if (request.samples == 0) {
      throw Error("the batch is empty, so the shape of the result cannot be told: " + request.reasons.back());
    }
    // Autograd counts the writes to a batch as a whole, and would take one sample's for a change to what another saved.
    const bool writesCopies = (request.refusal != nullptr || request.signature.needsGradients()) &&
                              !fallback.writesOverlap(request.arguments);
    // So the writes reach it at the end, and no sample's history becomes a part of the next.
    std::vector<Stack> written;
    const auto copyBack = [&] {
      for (int64_t sample = 0; const Stack& copies : written)
        fallback.copyBack(samplesOf(request.arguments, sample++, 1), copies);
    };
    Stack results;
    try {
      for (int64_t sample = 0; sample < request.samples; ++sample) {
        pollInterrupt();
        if (options_.randomness == Randomness::Same) random.restore();
        const Stack own = samplesOf(request.arguments, sample, 1);
        const Stack copies = writesCopies ? fallback.withScratchCopies(own) : own;
        // A result may be state that the next sample changes.
        results.push_back(mapLeaves(runOriginal(sampleOf(copies, 0), sample), [](const IValue& leaf) {
          return leaf.isTensor() ? leaf.toTensor().clone() : leaf;
        }));
        if (writesCopies) written.push_back(copies);
        if (options_.randomness == Randomness::Error && random.hasChanged()) {
          throw Error("the program draws random numbers under vmap; pass randomness=\"different\" or \"same\"");
        }
      }
    } catch (const std::exception&) {
      copyBack();
      throw;
    }
    copyBack();
    return stackResults(results, options_.makeRagged != nullptr);
  }

  const Program program_;
  const VmapOptions options_;
  const bool isSingle_;
  bool mayPreferAten_;
  const KernelCache kernels_;
  const KernelCache diagnoses_;
  std::optional<CountedDraws> draws_;
  std::shared_ptr<Dispatcher> counted_;  // For the graph of `draws_`.

  // Under lockCaches().
  std::optional<Interpreter> original_;
  std::map<std::string, std::unique_ptr<const Fallback>> fallbacks_;
  std::function<std::string()> explanation_;
};

IValue Compiled::operator()(Stack arguments, const torch::jit::Kwargs& keywords) const {
  return dispatcher_->call(std::move(arguments), keywords);
}

const c10::FunctionSchema& Compiled::schema() const {
  return dispatcher_->schema();
}

std::string Compiled::explain() const {
  return dispatcher_->explain();
}

Compiled vmap(const torch::jit::Module& module, const VmapOptions& options) {
  Program program(findMethod(module, options.method).function(), module);
  return Compiled(Compiled::Dispatcher::forBatches(std::move(program), options));
}

Compiled vmap(torch::jit::Function& function, const VmapOptions& options) {
  return Compiled(Compiled::Dispatcher::forBatches(Program(function), options));
}

Compiled compile(const torch::jit::Module& module, const CompileOptions& options) {
  Program program(findMethod(module, options.method).function(), module);
  return Compiled(std::make_shared<Compiled::Dispatcher>(std::move(program), VmapOptions{options}, true));
}

Compiled compile(torch::jit::Function& function, const CompileOptions& options) {
  return Compiled(std::make_shared<Compiled::Dispatcher>(Program(function), VmapOptions{options}, true));
}

}  // namespace cfopt
