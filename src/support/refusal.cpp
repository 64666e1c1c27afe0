#include "support/refusal.h"

#include "support/location.h"

namespace cfopt {

std::string Refusal::describe() const {
  if (node == nullptr) return what();
  return c10::str(node->kind().toQualString(), " at ", locate(node).str(), ": ", what());
}

}  // namespace cfopt
