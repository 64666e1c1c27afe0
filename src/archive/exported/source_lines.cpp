#include "archive/exported/source_lines.h"

#include <sstream>
#include <vector>

namespace cfopt::exported {

torch::jit::SourceRange rangeOfLine(const std::string& file, size_t line, const std::string& text) {
  return {std::make_shared<torch::jit::Source>(text + '\n', file, line), 0, text.size()};
}

std::optional<torch::jit::SourceRange> rangeInTraceback(const std::string& traceback) {
  constexpr std::string_view kBeforeFile = "File \"";
  constexpr std::string_view kBeforeNumber = "\", line ";
  std::vector<std::string> lines;
  std::istringstream stream(traceback);
  for (std::string line; std::getline(stream >> std::ws, line);) lines.push_back(line);

  std::optional<torch::jit::SourceRange> inPyTorch;
  for (size_t at = lines.size(); at-- > 0;) {
    const size_t fileEnd = lines[at].rfind(kBeforeNumber);
    if (!lines[at].starts_with(kBeforeFile) || fileEnd == std::string::npos) continue;
    const std::string file = lines[at].substr(kBeforeFile.size(), fileEnd - kBeforeFile.size());
    const size_t number = std::strtoul(lines[at].c_str() + fileEnd + kBeforeNumber.size(), nullptr, 10);
    // Neither the code that FX generates nor that of cfopt.export is the program's.
    if (file.starts_with("<eval_with_key>") || file.ends_with("cfopt/_export/__init__.py") || number == 0) continue;
    const bool hasText = at + 1 < lines.size() && !lines[at + 1].starts_with(kBeforeFile);
    torch::jit::SourceRange range = rangeOfLine(file, number, hasText ? lines[at + 1] : "...");
    if (file.find("-packages/torch/") == std::string::npos) return range;
    if (!inPyTorch) inPyTorch = std::move(range);
  }
  return inPyTorch;
}

}  // namespace cfopt::exported
