// Small operations on the text that lint reads and writes.
#pragma once

#include <filesystem>
#include <map>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace cfopt::linter {

/// Throws Error, saying so, for a file in UTF-16, which is what a redirection in Windows PowerShell writes.
std::string readTextFile(const std::filesystem::path& path);

std::string_view trimmed(std::string_view text);
/// The trimmed, non-empty parts between commas.
std::vector<std::string> splitAtCommas(std::string_view text);
std::string asSentence(std::string_view clause);
/// "1 finding", "2 findings".
std::string counted(size_t count, std::string_view noun);

/// A line of Python without its indentation and comment.
std::string_view codeOf(std::string_view line);

/// Valid UTF-8 on one line, with whatever could steer a terminal or reorder the text written as an escape.
std::string printable(std::string_view text);
/// With each byte that has an escape replaced by it.
std::string escaped(std::string_view text, const std::map<char, std::string>& escapes);
/// The number of code points.
size_t characterCount(std::string_view text);

}  // namespace cfopt::linter
