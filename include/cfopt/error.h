#pragma once

#include <stdexcept>

namespace cfopt {

/// A request that cf-opt cannot carry out. The message names the cause and the remedy, and holds no C++ stack.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace cfopt
