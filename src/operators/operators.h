// The operator table: what cf-opt knows about each operator, beyond what its schema says. The rows are in families/.
#pragma once

#include <string_view>

#include <variant>

#include "support/jit.h"

namespace cfopt {
namespace forms {
class Call;
class Pullback;
}  // namespace forms

enum Trait : uint32_t {
  kReadsData = 1U << 0,         // Gives a Python value made from a tensor's elements.
  kShapeFromData = 1U << 1,     // The result's size follows the elements of an operand.
  kShapeFromNumbers = 1U << 2,  // The result's size follows its Scalar or float arguments.
  kReducesAll = 1U << 3,        // Gives one element unless it has a `dim`.
  kIgnoresSizes = 1U << 4,      // Asks for a tensor's rank, dtype or device.
  kGivesMask = 1U << 5,         // Gives bool elements.
  kKeepsDtype = 1U << 6,        // Gives the dtype of its first operand.
  kNoGradient = 1U << 7,        // No gradient passes back through it.
  kLinear = 1U << 8,            // A zero gradient stays zero on its way back, whatever the operands hold.
  kBilinear = 1U << 9,          // Linear in each of its first two operands, one of which is often a large weight.
  kCheap = 1U << 10,            // Costs a pass over its operands at most, and takes any values.
  kSingular = 1U << 11,         // Its derivative is infinite or NaN for some finite operands.
  kMaybeView = 1U << 12,        // Gives its operand, a view or a copy, by layout, dtype or mode.
  kChangesLayout = 1U << 13,    // In place, it changes sizes, strides or autograd state rather than elements.
  kTensorOverload = 1U << 14,   // Means the same with a 0-d tensor for each Scalar operand.
  kSavesOperands = 1U << 15,    // Linear, yet autograd keeps its operands.
  kReadsMetadata = 1U << 16,    // Asks for what a tensor's type holds.
  kReadsMode = 1U << 17,        // Asks whether gradients are recorded.
  kElementwise = 1U << 18,      // Each element of its result comes from the same place of its operands.
  kTakesNumbers = 1U << 19,     // Its `index`, `start` or list of elements may be numbers that follow the data.
  kSplits = 1U << 20,           // Gives a list of views that lie side by side along `dim`.
  kOverlapsItself = 1U << 21,   // Gives a view in which several elements may be one.
  kReshapes = 1U << 22,         // Gives the same elements in row-major order. Whether as a view depends on the strides.
  kViewsOnlyOperand = 1U << 23,   // Given a list of one tensor, it may give a view of that.
  kMisbatchesScalars = 1U << 24,  // Under vmap, it promotes a sample's 0-d tensor as if that had dimensions.
  kViews = 1U << 25,              // In a typed graph, it gives a view where the strides allow one.
  kUpdates = 1U << 26,            // Gives its first operand, with some elements replaced or added to.
  kSlow = 1U << 27,               // Computing its result again takes far longer than loading it.
  kSavesResult = 1U << 28,        // Nonlinear, yet autograd keeps no operand.
  kMultiplies = 1U << 29,         // Autograd keeps each of its first two operands only for the other's gradient.
  kPromotes = 1U << 30,           // Gives the dtype that its operands promote to, as element-wise operators do.
  kReadsSizing = 1U << 31,        // Reads the operand that sizes its result before a tracer sees the call.
};

/// Operands on which a stray value would raise an error. They get a harmless one in dead lanes, and as stand-ins.
struct Guard {
  enum Kind : uint8_t { None, Index, Divisor, Matrix, Probability };
  Kind kind = None;
  std::string_view arguments;  // Names in the schema, separated by spaces.
};

/// Writes the kernel code of one call.
using KernelForm = std::function<void(forms::Call&)>;
/// Writes the kernel code that adds the gradients of one call's operands, as autograd computes them.
using Derivative = std::function<void(forms::Pullback&)>;

/// A row serves every overload of its operators, and their in-place forms. An operator with no row is taken to be
/// costly and nonlinear, and to accept any values.
struct Operator {
  std::string_view names;  // Separated by spaces. "aten::" may be left out, and so may aliases such as `clip`.
  uint32_t traits = 0;
  /// How a kernel holds it, if one can: by a form of its own, or by a TorchScript function of other operators. That
  /// takes the schema's arguments, and raises to refuse them.
  std::variant<std::monostate, KernelForm, const char*> kernel;
  /// For a kernel form. A view needs none, since its gradient is the same view of its operand's.
  Derivative derivative;
  Guard guard;
  /// For a random operator: TorchScript functions whose names begin with `draw_`, and what they share. Each takes an
  /// overload's operands, and gives the result and whether the operands are valid. Its callees raise to refuse.
  const char* draw = nullptr;

  bool fitsKernels() const { return kernel.index() != 0; }
  /// Null unless `kernel` is such a function.
  torch::jit::Function* decomposition() const;
  std::vector<torch::jit::Function*> drawFunctions() const;
};

/// By qualified name.
const std::map<std::string, const Operator*>& allOperators();

/// The row of the node's operator. An in-place operator shares the row of its pure form.
const Operator& operatorOf(Symbol kind);
inline const Operator& operatorOf(const Node* node) {
  return operatorOf(node->kind());
}

inline bool has(const Node* node, uint32_t traits) {
  return (operatorOf(node).traits & traits) != 0;
}

/// The operator's name without its namespace, nor the underscore of an in-place form.
std::string_view pureName(Symbol kind);
inline std::string_view pureName(const Node* node) {
  return pureName(node->kind());
}

/// The input that the schema calls `name`, or null.
Value* argumentNamed(const Node* node, std::string_view name);

inline bool takesScalar(const c10::Argument& formal) {
  const TypePtr& type = formal.type();
  return (type->cast<c10::OptionalType>() ? type->containedType(0) : type)->kind() == c10::TypeKind::NumberType;
}

/// The indices of the inputs that the row's Guard names.
std::vector<size_t> guardedInputs(const Node* node);

/// Normalisation updates these without saying so in its schema, and must not be given copies.
bool isRunningStatistic(const Node* node, const Value* operand);

/// Whether the node turns the elements of a tensor into a Python value.
bool readsTensorElements(const Node* node);

/// Whether the node takes only a dtype or sizes from that input, as `type_as` and `expand_as` do.
bool takesOnlyTypeOf(const Node* node, size_t input);

/// Whether a tensor holds bools, as far as a graph without dtypes tells.
enum class IsMask : uint8_t { No, Unknown, Yes };
IsMask isMask(const Value* tensor);

/// The operands whose elements set the size of the node's result. For an index, those that are masks at least as
/// surely as `atLeast`.
std::vector<Value*> sizingOperands(const Node* node, IsMask atLeast = IsMask::Yes);

/// A function that a row defines, or that rows share; null if there is none.
torch::jit::Function* findOperatorScript(const std::string& name);

}  // namespace cfopt
