// The TorchScript functions that lowered code calls. They are saved with the model, and use stock operators only,
// but for cf::check. Calls keep the saved graph small, which matters as libtorch loads large ones slowly.
#pragma once

#include <ATen/core/function.h>

#include "support/jit.h"

namespace cfopt {

struct Helper {
  torch::jit::Function* function;
  bool isInlined;  // It holds a check, an index or a write, which a later pass must see to mask it.
  bool isPure;     // A call whose result is unused can go.
};

bool hasHelper(const std::string& name);
const Helper& findHelper(const std::string& name);
const Helper& helperCalledBy(const Node* call);

/// The rank of the empty tensor that stands for prim::Uninitialized where code must test for it at run time.
inline constexpr int64_t kAbsentRank = 9;

extern const char* const kErrorHelpers;
extern const char* const kOperatorHelpers;
extern const char* const kNumberHelpers;
extern const char* const kMaskHelpers;

}  // namespace cfopt
