#include "support/errors.h"

#include <c10/util/Exception.h>

namespace cfopt {

std::string messageOf(const std::exception& error) {
  const auto* fromTorch = dynamic_cast<const c10::Error*>(&error);
  std::string message = fromTorch != nullptr ? fromTorch->what_without_backtrace() : error.what();
  message = message.substr(0, message.find("\nException raised from "));
  message.erase(message.find_last_not_of(" \n") + 1);
  return message.erase(0, message.find_first_not_of('\n'));
}

std::string lastLineOf(const std::exception& error) {
  const std::string message = messageOf(error);
  return message.substr(message.rfind('\n') + 1);
}

}  // namespace cfopt
