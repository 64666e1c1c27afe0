#include "lint/statements.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace cfopt::linter {
namespace {

/// The length of the string that `text` starts with. The source may be one line cut from a longer string.
size_t lengthOfString(std::string_view text) {
  const std::string quote(text.starts_with(std::string(3, text[0])) ? 3 : 1, text[0]);
  for (size_t at = quote.size(); at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text.substr(at).starts_with(quote)) return at + quote.size();
    if (text[at] == '\n' && quote.size() == 1 && !text.substr(0, at).ends_with("\\\r")) return at;
  }
  return text.size();
}

}  // namespace

std::vector<Statement> statementsIn(std::string_view source) {
  std::vector<Statement> statements{{0, 0}};
  int brackets = 0;
  while (!source.empty()) {
    Statement& open = statements.back();
    const char first = source[0];
    size_t length = 1;
    if (first == '#') {
      length = std::min(source.find('\n'), source.size());
      open.comments.push_back({open.lastRow, source.substr(0, length)});
    } else if (first == '\n' && brackets == 0 && open.lastOfCode != '\\') {
      statements.push_back({open.lastRow + 1, open.lastRow + 1});
    } else {
      if (first == '"' || first == '\'') length = lengthOfString(source);
      if (first == '(' || first == '[' || first == '{') ++brackets;
      if (first == ')' || first == ']' || first == '}') brackets = std::max(brackets - 1, 0);
      if (std::isspace(static_cast<unsigned char>(first)) == 0) open.lastOfCode = first;
      open.lastRow += std::ranges::count(source.substr(0, length), '\n');
    }
    source.remove_prefix(length);
  }
  return statements;
}

}  // namespace cfopt::linter
