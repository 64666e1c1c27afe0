#include "lint/text.h"

#include <fmt/format.h>
#include <algorithm>
#include <bit>
#include <cctype>
#include <ranges>

#include "cfopt/error.h"
#include "support/files.h"

namespace cfopt::linter {
namespace {

bool continuesCharacter(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0) == 0x80;
}

struct Character {
  uint32_t point;
  size_t bytes;  // 0 if the text does not start with valid UTF-8.
};

Character firstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto bytes = static_cast<size_t>(std::countl_one(lead));
  if (bytes == 0) return {lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return {lead, 0};
  uint32_t point = lead & (0x7FU >> bytes);
  for (char byte : text.substr(1, bytes - 1)) {
    if (!continuesCharacter(byte)) return {lead, 0};
    point = point << 6 | (byte & 0x3F);
  }
  constexpr uint32_t kSmallest[] = {0x80, 0x800, 0x10000};
  const bool isValid = point >= kSmallest[bytes - 2] && point <= 0x10FFFF && (point < 0xD800 || point > 0xDFFF);
  return isValid ? Character{point, bytes} : Character{lead, 0};
}

bool steersDisplay(uint32_t point) {
  const auto within = [&](uint32_t low, uint32_t high) { return point >= low && point <= high; };
  return point < 0x20 || within(0x7F, 0x9F) || within(0x2028, 0x202E) || within(0x2066, 0x2069) ||
         within(0xFFFE, 0xFFFF);
}

}  // namespace

std::string readTextFile(const std::filesystem::path& path) {
  std::string text = readFile(path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw Error(path.string() + " is in UTF-16; save it as UTF-8");
  }
  return text;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::vector<std::string> splitAtCommas(std::string_view text) {
  std::vector<std::string> parts;
  for (const auto piece : text | std::views::split(',')) {
    const std::string_view part = trimmed(std::string_view(piece.begin(), piece.end()));
    if (!part.empty()) parts.emplace_back(part);
  }
  return parts;
}

std::string asSentence(std::string_view clause) {
  std::string sentence = std::string(clause) + '.';
  sentence[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(sentence[0])));
  return sentence;
}

std::string counted(size_t count, std::string_view noun) {
  return std::to_string(count) + ' ' + std::string(noun) + (count == 1 ? "" : "s");
}

std::string_view codeOf(std::string_view line) {
  char quote = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    if (quote != 0) {
      if (line[i] == quote) quote = 0;
      if (line[i] == '\\') ++i;
    } else if (line[i] == '"' || line[i] == '\'') {
      quote = line[i];
    } else if (line[i] == '#') {
      return trimmed(line.substr(0, i));
    }
  }
  return trimmed(line);
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [point, bytes] = firstCharacter(text);
    if (point == '\t') {
      shown += "    ";
    } else if (bytes == 0 || steersDisplay(point)) {
      shown += point <= 0xFF ? fmt::format("\\x{:02x}", point) : fmt::format("\\u{:04x}", point);
    } else {
      shown += text.substr(0, bytes);
    }
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return shown;
}

std::string escaped(std::string_view text, const std::map<char, std::string>& escapes) {
  std::string result;
  for (const char byte : text) result += escapes.contains(byte) ? escapes.at(byte) : std::string(1, byte);
  return result;
}

size_t characterCount(std::string_view text) {
  return text.size() - std::ranges::count_if(text, continuesCharacter);
}

}  // namespace cfopt::linter
