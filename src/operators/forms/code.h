// The kernel under construction, seen as tensors.
//
// Each tensor has a stand-in, whose storage stands for a kernel buffer. So a view needs no translation: running its
// real operator on the stand-in tells where the elements lie.
#pragma once

#include "operators/forms/view.h"
#include "support/refusal.h"
#include "support/tree.h"

namespace cfopt::forms {

/// Past these, an operator is better left to ATen. They count elements for one sample.
struct Limits {
  int64_t elements;         // Of one result.
  int64_t work;             // Inner steps of one operator, unless it has only a few for each element.
  int64_t memory;           // Of all results.
  int64_t values = 60'000;  // In the kernel, which bounds the time that compiling takes.
  /// Sums of a product that run side by side, to hide the latency of one fused multiply-add behind the others.
  int64_t accumulators = 4;
  /// A wider product takes its columns one by one, since a GPU gives each a thread.
  int64_t widestInStrips = INT64_MAX;
};

/// How much code one element takes, which decides how far loops over elements are unrolled.
inline constexpr int64_t kPlain = 1;
inline constexpr int64_t kCostly = 4;
/// The weight of the elements that one straight run of code may cover.
inline constexpr int64_t kUnrolledWeight = 16;

using Exprs = std::vector<Expr>;

/// A Python number that is only known at run time is a boxed Expr of type Bool, I64 or F64.
IValue numberFrom(Expr expr);

class Code {
 public:
  /// A kernel that `diagnoses` has no checks: it only records which would have been the first to fail.
  Code(const Limits& limits, bool diagnoses);
  Code(const Code&) = delete;

  kernel::Builder& builder() { return builder_; }
  const Limits& limits() const { return limits_; }
  void setNode(const Node* node);

  Expr wrap(kernel::Value value) { return {builder(), value}; }
  Expr index(int64_t value) { return wrap(builder().integer(Type::I32, value)); }
  Expr literal(Type type, double value) { return wrap(builder().real(type, value)); }
  /// Of a Python number, known or not.
  Expr number(const IValue& value);

  // Errors

  /// The sample fails unless `condition` holds. `statement` is the `raise`, if running it alone gives the error.
  void require(Expr condition, const Node* statement = nullptr);
  /// Fails the sample unless `position` is below `size`, and gives it as an I32 that is in range even then.
  Expr checkedIndex(Expr position, int64_t size, bool countsFromEnd = true);
  /// Notes that the current node's checks also fail for some samples that the interpreter would not fail.
  void noteAssumption() { hasAssumption_ = true; }
  bool hasAssumption() const { return hasAssumption_; }
  const std::vector<const Node*>& raiseStatements() const { return raiseStatements_; }
  /// When diagnosing: the position in raiseStatements() plus one, or a number below 1 for any other outcome.
  Expr diagnosis() { return diagnosis_->load(); }
  /// By a warning's text: the place that is set when the sample reaches it. Any other warning is left out.
  std::map<std::string, View> warnings;
  void warn(const std::string& text) {
    if (warnings.contains(text)) warnings.at(text).store({}, index(1));
  }

  // Memory

  /// Whether an operator may reuse memory that the typed graph says is dead. A backward pass may still need it.
  bool overwrites = true;

  /// Makes the storage of `standIn` stand for `buffer` from its start, or for the one `value`.
  void bind(const at::Tensor& standIn, int buffer, std::optional<Expr> value = std::nullopt);
  /// Gives a new stand-in a private buffer.
  View adopt(const at::Tensor& standIn);
  View scratch(at::IntArrayRef sizes, at::ScalarType dtype);
  /// As `scratch`, but whatever the limits are.
  View reserve(at::IntArrayRef sizes, at::ScalarType dtype);
  /// A stand-in shaped like `standIn` for the elements that begin at `offset` in the same buffer.
  at::Tensor movedTo(const at::Tensor& standIn, Expr offset);
  View locate(const at::Tensor& standIn);

  // These three emit no code.
  int bufferOf(const at::Tensor& standIn) const { return memoryOf(standIn).buffer; }
  bool isPrivate(const at::Tensor& standIn) const;
  /// Whether both name the same elements in the same order, on every run.
  bool areSame(const at::Tensor& a, const at::Tensor& b) const;

  // The program's own loops and branches

  Exprs beginLoop(Expr trips, Expr condition, const Exprs& carried);
  Exprs endLoop(Expr condition, const Exprs& carried);

  /// Runs `body` only where `condition` holds.
  void when(Expr condition, c10::function_ref<void()> body);

  // Loops over elements, unrolled when they are short

  using Step = c10::function_ref<Exprs(const Index&, const Exprs&)>;
  using Element = c10::function_ref<Expr(const Index&)>;
  Exprs fold(at::IntArrayRef sizes, int64_t weight, Exprs initial, Step step);
  void forEach(at::IntArrayRef sizes, int64_t weight, c10::function_ref<void(const Index&)> visit);
  void compute(const View& target, int64_t weight, Element element);
  /// Broadcasts and converts.
  void copy(const View& target, const View& source);
  /// Either may be broadcast to the other.
  void add(const View& target, const View& source);
  void fill(const View& target, double value);

 private:
  struct Memory {
    at::Tensor owner;  // Keeps the storage's address from being used again.
    int buffer;
    Expr start;
    std::optional<Expr> value;
  };

  const Memory& memoryOf(const at::Tensor& standIn) const;
  Exprs foldFrom(at::IntArrayRef sizes, int64_t weight, Index& index, Exprs values, Step step);
  Expr whileHealthy(Expr condition);

  kernel::Builder builder_;
  Limits limits_;
  int64_t memory_ = 0;
  int64_t repeats_ = 1;  // Of the code being emitted, within one operator.
  int64_t largest_ = 0;  // The elements of that operator's largest tensor.
  std::unordered_map<const c10::StorageImpl*, Memory> memories_;
  std::vector<const Node*> raiseStatements_;
  std::optional<View> diagnosis_;
  const Node* node_ = nullptr;
  bool hasAssumption_ = false;
};

}  // namespace cfopt::forms
