// What cf-opt knows about each operator, beyond what its schema says.
#pragma once

#include <string_view>

#include "support/jit.h"

namespace cfopt {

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
};

/// What stands in for an operand in the lanes that are dead, where a stray value would raise an error.
enum class StandIn : uint8_t { None, Index, Divisor, Matrix, Probability };

struct Operator {
  uint32_t traits = 0;
  StandIn standIn = StandIn::None;
  std::string_view guardedArguments;  // Names in the schema, separated by spaces.
};

/// The row of the node's operator. An in-place operator shares the row of its pure form.
const Operator& operatorOf(const Node* node);

inline bool has(const Node* node, uint32_t traits) {
  return (operatorOf(node).traits & traits) != 0;
}

/// The operator's name without its namespace, nor the underscore of an in-place form.
std::string_view pureName(const Node* node);

/// The input that the schema calls `name`, or null.
Value* argumentNamed(const Node* node, std::string_view name);

/// The indices of the inputs that need a stand-in.
std::vector<size_t> guardedInputs(const Node* node);

/// Normalisation updates these without saying so in its schema, and must not be given copies.
bool isRunningStatistic(const Node* node, const Value* operand);

/// Whether the node turns the elements of a tensor into a Python value.
bool readsTensorElements(const Node* node);

/// Whether a tensor holds bools, as far as a graph without dtypes tells.
enum class IsMask : uint8_t { No, Unknown, Yes };
IsMask isMask(const Value* tensor);

/// The operands whose elements set the size of the node's result. For an index, those that are masks at least as
/// surely as `atLeast`.
std::vector<Value*> sizingOperands(const Node* node, IsMask atLeast = IsMask::Yes);

}  // namespace cfopt
