#pragma once

#include <exception>
#include <string>

namespace cfopt {

/// The message of an exception, without libtorch's C++ stack.
std::string messageOf(const std::exception& error);

/// The last line of the message. TorchScript puts the cause there, below a traceback.
std::string lastLineOf(const std::exception& error);

}  // namespace cfopt
