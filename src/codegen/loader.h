#pragma once

#include <memory>
#include <string>

namespace cfopt::codegen {

/// Links an object file into this process, against the C library alone. The code lives as long as the result, which
/// points to `symbol`.
std::shared_ptr<void> loadObject(const std::string& object, const std::string& symbol);

}  // namespace cfopt::codegen
