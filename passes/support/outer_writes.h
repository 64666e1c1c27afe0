// The tensors from outside an If or Loop that it writes to.
#pragma once

#include "analysis/aliases.h"

namespace cfopt {

struct OuterWrite {
  Value* root;                // The whole tensor.
  std::vector<Value*> names;  // What the node uses of it: the root, or chains of views of it.
};

struct OuterWrites {
  std::vector<OuterWrite> tensors;
  std::vector<Value*> parameters;  // Variables of the Loop itself.
};

/// Nothing if the node also sees a written tensor by a route that cannot be followed, such as a reshape or a list.
std::optional<OuterWrites> findOuterWrites(Node* node, const Aliases& aliases);

}  // namespace cfopt
