#pragma once

#include <torch/csrc/jit/frontend/source_range.h>

#include <optional>
#include <string>

namespace cfopt::exported {

/// The whole of a line, in a file that need not exist.
torch::jit::SourceRange rangeOfLine(const std::string& file, size_t line, const std::string& text);

/// The innermost line of a Python traceback that is the user's, or failing that PyTorch's.
std::optional<torch::jit::SourceRange> rangeInTraceback(const std::string& traceback);

}  // namespace cfopt::exported
