#pragma once

#include <string>

namespace cfopt {

/// A place in the user's Python source.
struct Location {
  std::string file;  // If the model holds no source, words that name the code.
  int line = 0;      // From 1; 0 if unknown.
  int column = 0;    // From 1, in bytes of `text`.
  int length = 0;    // Of the marked part of `text`.
  std::string text;  // The whole line.

  /// "file:line", or `file` alone
  std::string str() const;
};

}  // namespace cfopt
