#pragma once

#include <string>

namespace cfopt {

/// Loads a shared library, so that the operators and classes in it register themselves.
void loadOperatorLibrary(const std::string& path);

}  // namespace cfopt
