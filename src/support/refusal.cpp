#include "support/refusal.h"

#include "support/location.h"

namespace cfopt {

std::string Refusal::describe() const {
  if (node == nullptr) return what();
  // The program's own calls have been inlined, so this is a helper's.
  const char* name = node->kind() == prim::CallFunction ? "an operator" : node->kind().toQualString();
  return c10::str(name, " at ", locate(node).str(), ": ", what());
}

}  // namespace cfopt
