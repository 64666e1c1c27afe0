// The kernel under construction, seen as tensors.
//
// Each tensor of the program has a stand-in: a real CPU tensor with its dtype, sizes and strides, whose contents mean
// nothing. Running the real operator on stand-ins tells the result's dtype and shape, what it aliases, and whether the
// call is an error. A stand-in's storage stands for a kernel buffer, so views need no translation at all.
#pragma once

#include <unordered_map>

#include "support/tree.h"
#include "translate/copy_log.h"
#include "translate/view.h"

namespace cfopt::translate {

/// Past these, an operator is better left to ATen. They count elements for one sample.
struct Limits {
  int64_t elements;  // Of one result.
  int64_t work;      // Inner steps of one operator.
  int64_t memory;    // Of all results.
};

/// How much code one element takes, which decides how far loops over elements are unrolled.
inline constexpr int64_t kCheap = 1;
inline constexpr int64_t kCostly = 4;

using Exprs = std::vector<Expr>;

/// A Python number that is only known at run time is a boxed Expr of type Bool, I64 or F64.
IValue numberFrom(Expr expr);

class Emitter {
 public:
  struct BufferFacts {
    at::ScalarType dtype = at::ScalarType::Undefined;
    bool isShared = false;  // Among the samples, so it cannot be written.
    bool isWritten = false;
    bool requiresGrad = false;  // Of an argument. No result does, since kernels only run when no gradients are needed.

    bool hasUncertainStrides = false;  // Those of the original's tensor may differ from the stand-in's.
  };

  /// A kernel that `diagnoses` has no checks: it only records which would have been the first to fail.
  Emitter(const Limits& limits, bool diagnoses);
  Emitter(const Emitter&) = delete;

  kernel::Builder& builder() { return state_.builder; }
  const Limits& limits() const { return limits_; }
  void setNode(const Node* node);
  kernel::Kernel finish();
  /// The mode that the original program is in here. It changes nothing, but the program may ask for it.
  bool& isGradEnabled() { return state_.isGradEnabled; }
  /// Throws Refusal if the original's tensor may require gradients.
  void requireNoGrad(const at::Tensor& standIn) const;

  Expr wrap(kernel::Value value) { return {builder(), value}; }
  Expr index(int64_t value) { return wrap(builder().integer(Type::I32, value)); }
  Expr literal(Type type, double value) { return wrap(builder().real(type, value)); }
  /// Of a Python number, known or not.
  Expr number(const IValue& value);

  // Errors

  /// The sample fails unless `condition` holds. `statement` is as in Raises.
  void require(Expr condition, const Node* statement = nullptr);
  /// Fails the sample unless `position` is below `size`, and gives it as an I32 that is in range even then.
  Expr checkedIndex(Expr position, int64_t size, bool countsFromEnd = true);
  /// Notes that the current node's checks also fail for some samples that the interpreter would not fail.
  void noteAssumption() { assumption_ = node_; }
  const Node* assumption() const { return assumption_; }
  const std::vector<const Node*>& raiseStatements() const { return raiseStatements_; }
  /// When diagnosing: the position in raiseStatements() plus one, or a number below 1 for any other outcome.
  Expr diagnosis() { return diagnosis_->load(); }

  // Memory

  int addBuffer(kernel::Buffer buffer, at::ScalarType dtype);
  BufferFacts& factsOf(int buffer) { return state_.facts.at(buffer); }
  /// Makes the storage of `standIn` stand for `buffer`.
  void bind(const at::Tensor& standIn, int buffer);
  bool isBound(const at::Tensor& tensor) const;
  /// Gives a new stand-in a private buffer.
  View adopt(const at::Tensor& standIn);
  View scratch(at::IntArrayRef sizes, at::ScalarType dtype);
  /// A stand-in shaped like `standIn` for the elements that begin at `offset` in the same buffer.
  at::Tensor movedTo(const at::Tensor& standIn, Expr offset);

  // These four emit no code.
  int bufferOf(const at::Tensor& standIn) const { return memoryOf(standIn).buffer; }
  /// The offset of the stand-in's storage in its buffer.
  Expr startOf(const at::Tensor& standIn) const { return memoryOf(standIn).start; }
  /// Whether both name the same elements in the same order, on every run.
  bool areSame(const at::Tensor& a, const at::Tensor& b) const;
  /// Whether `copy` surely has the strides that `source` has in the original program.
  bool hasStridesOf(const at::Tensor& copy, const at::Tensor& source);

  View locate(const at::Tensor& standIn);
  /// As `locate`, for an operator of the program that is about to use the elements.
  View read(const at::Tensor& standIn);
  View write(const at::Tensor& standIn);

  void log(CopyEvent::Kind kind, int buffer = -1, int source = -1);
  const CopyLog& copyLog() const { return state_.log; }

  // The program's own loops

  Exprs beginLoop(Expr trips, Expr condition, const Exprs& carried);
  Exprs endLoop(Expr condition, const Exprs& carried);

  // Loops over elements, unrolled when they are short

  using Step = c10::function_ref<Exprs(const Index&, const Exprs&)>;
  Exprs fold(at::IntArrayRef sizes, int64_t weight, Exprs initial, Step step);
  void forEach(at::IntArrayRef sizes, int64_t weight, c10::function_ref<void(const Index&)> visit);
  void compute(const View& target, int64_t weight, c10::function_ref<Expr(const Index&)> element);
  /// Broadcasts and converts.
  void copy(const View& target, const View& source);

  /// What `restore` needs to undo all that was emitted since.
  struct State {
    kernel::Builder builder;
    std::vector<BufferFacts> facts;
    CopyLog log;
    bool isGradEnabled = false;
    int64_t memory = 0;
    int64_t repeats = 1;  // Of the code being emitted, within one operator.
  };
  State checkpoint() const { return state_; }
  void restore(const State& state) { state_ = state; }

 private:
  struct Memory {
    at::Tensor owner;  // Keeps the storage's address from being used again.
    int buffer;
    Expr start;
  };

  const Memory& memoryOf(const at::Tensor& standIn) const;
  Exprs foldFrom(at::IntArrayRef sizes, int64_t weight, Index& index, Exprs values, Step step);
  Expr whileHealthy(Expr condition);

  State state_;
  Limits limits_;
  std::unordered_map<const c10::StorageImpl*, Memory> memories_;
  std::vector<const Node*> raiseStatements_;
  std::optional<View> diagnosis_;
  const Node* node_ = nullptr;
  const Node* assumption_ = nullptr;
};

}  // namespace cfopt::translate
