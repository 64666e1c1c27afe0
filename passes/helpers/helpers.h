// The TorchScript functions that lowered code calls. They are saved with the model, and use stock operators only,
// but for cf::check. Calls keep the saved graph small, which matters as libtorch loads large ones slowly.
#pragma once

#include <ATen/core/function.h>

#include "support/jit.h"

namespace cfopt {

struct Helper {
  torch::jit::Function* function;
  bool isInlined;  // It holds a check, an index or a write, which a later pass must see to mask it.
};

bool hasHelper(const std::string& name);
Helper findHelper(const std::string& name);

/// Whether the call can go if its result is unused.
bool isPureHelper(const Node* call);
/// Whether the helper passes gradients; the rest work on numbers, which have none.
bool isDifferentiableHelper(const Node* call);
/// Whether the node is an ATen operator or a helper that autograd records.
bool isRecordedByAutograd(const Node* node);
/// Sets cf::foreseen where it applies, on a node of a helper.
void markIfForeseen(Node* node);

extern const char* const kErrorHelpers;
extern const char* const kOperatorHelpers;
extern const char* const kNumberHelpers;
extern const char* const kMaskHelpers;

}  // namespace cfopt
