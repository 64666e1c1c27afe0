// Splits Python source into statements, as its tokenizer does: brackets, strings and backslashes join lines.
#pragma once

#include <string_view>
#include <vector>

namespace cfopt::linter {

struct Comment {
  size_t row;  // From 0.
  std::string_view text;
};

/// A simple statement, the head of a compound one, or a line without code.
struct Statement {
  size_t firstRow, lastRow;
  std::vector<Comment> comments;
  char lastOfCode = 0;
};

/// The statements cover every row, in order.
std::vector<Statement> statementsIn(std::string_view source);

}  // namespace cfopt::linter
