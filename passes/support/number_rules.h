// How an operator that makes or takes a data-dependent Python number is written with 0-d tensors.
#pragma once

#include "passes/support/emitter.h"

namespace cfopt {

using IsLifted = std::function<bool(Value*)>;
/// The 0-d tensor for a Python number, lifted or not.
using TensorOf = std::function<Value*(Value*)>;

/// Whether liftRead() has a rule for a node that reads tensor elements.
bool canLiftRead(const Node* node);
Value* liftRead(const Emitter& emit, Node* node);

/// The tensor whose sizes or element count the node gives, or null.
Value* tensorMeasuredBy(const Node* node);
Value* liftSize(const Emitter& emit, Node* node, size_t slot);

/// Whether the node, or a list that only feeds torch.tensor, can take its lifted inputs as tensors.
bool canLiftUse(const Node* node, const IsLifted& isLifted);
/// The node's result, as a tensor even if it was a number. Null for the `x[i]` of a store, whose
/// copy_ the caller removes.
Value* liftUse(const Emitter& emit, Node* node, const IsLifted& isLifted, const TensorOf& tensorOf);

/// The 0-d tensor of a number that is the same for every sample.
Value* tensorOfPlainNumber(const Emitter& emit, Value* number);

}  // namespace cfopt
