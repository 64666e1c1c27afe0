#include "tools/cf-opt/spec.h"

#include <charconv>

#include "cfopt/error.h"

namespace cfopt::tool {
namespace {

constexpr int64_t kMaxSpecElements = int64_t{1} << 28;
constexpr size_t kMaxSpecRank = 32;

const std::map<std::string_view, at::ScalarType> kSpecDtypes = {
    {"bool", at::kBool}, {"u8", at::kByte},  {"i8", at::kChar},       {"i16", at::kShort}, {"i32", at::kInt},
    {"i64", at::kLong},  {"f16", at::kHalf}, {"bf16", at::kBFloat16}, {"f32", at::kFloat}, {"f64", at::kDouble}};

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

/// Splits at the commas outside brackets.
std::vector<std::string_view> entriesOf(std::string_view text) {
  std::vector<std::string_view> entries;
  if (trimmed(text).empty()) return entries;
  size_t start = 0;
  bool isInBrackets = false;
  for (size_t i = 0; i <= text.size(); ++i) {
    if (i == text.size() || (text[i] == ',' && !isInBrackets)) {
      entries.push_back(trimmed(text.substr(start, i - start)));
      start = i + 1;
    } else if (text[i] == '[' || text[i] == ']') {
      isInBrackets = text[i] == '[';
    }
  }
  return entries;
}

template <typename Number>
std::optional<Number> numberIn(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

bool isNoneWord(std::string_view text) {
  return text == "none" || text == "None";
}

c10::IValue parseSpecEntry(std::string_view entry) {
  const auto fail = [&](const std::string& problem) { return Error(c10::str("--spec has '", entry, "': ", problem)); };
  if (isNoneWord(entry)) return {};
  if (entry == "true" || entry == "false") return entry == "true";
  if (const auto integer = numberIn<int64_t>(entry)) return *integer;
  if (const auto real = numberIn<double>(entry)) return *real;

  const size_t open = entry.find('[');
  if (open == std::string_view::npos || !entry.ends_with(']')) {
    throw fail("write a tensor as f32[2,3] or i64[], or give a number, true, false or none");
  }
  const auto dtype = kSpecDtypes.find(trimmed(entry.substr(0, open)));
  if (dtype == kSpecDtypes.end()) throw fail("the dtypes are bool, u8, i8, i16, i32, i64, f16, bf16, f32 and f64");
  std::vector<int64_t> sizes;
  int64_t elements = 1;
  for (const std::string_view word : entriesOf(entry.substr(open + 1, entry.size() - open - 2))) {
    const std::optional<int64_t> size = numberIn<int64_t>(word);
    if (!size || *size < 0) throw fail("a size must be a whole number that is not negative");
    if (*size > kMaxSpecElements / elements || sizes.size() == kMaxSpecRank) {
      throw fail("that is too large for a kernel; give the shape of one sample, without the batch");
    }
    elements *= std::max<int64_t>(*size, 1);
    sizes.push_back(*size);
  }
  return at::empty(sizes, dtype->second);
}

}  // namespace

std::vector<c10::IValue> parseSpec(std::string_view text) {
  return c10::fmap(entriesOf(text), parseSpecEntry);
}

BatchDims parseInDims(std::string_view text) {
  std::vector<BatchDims> dims;
  for (const std::string_view entry : entriesOf(text)) {
    const std::optional<int64_t> dim = numberIn<int64_t>(entry);
    if (!dim && !isNoneWord(entry)) {
      throw Error(c10::str("--in-dims has '", entry, "': give a dimension or none for each argument, as in 0,none"));
    }
    dims.emplace_back(dim);
  }
  return dims.empty() ? BatchDims() : dims.size() == 1 ? dims[0] : BatchDims::each(std::move(dims));
}

}  // namespace cfopt::tool
