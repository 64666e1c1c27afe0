// Graphviz draws the flow chart. Without it the boxes stand one below the other, indented as code is.
#include <fmt/format.h>

#include "cfopt/error.h"
#include "lint/drawing/outline.h"
#include "lint/text.h"
#include "support/files.h"
#include "support/programs.h"

namespace cfopt::linter {
namespace {

// In pixels. Common monospace fonts are 0.6 of their size wide.
constexpr int kFontSize = 12, kCharacterWidth = 8, kLineHeight = 16, kPadding = 8, kIndent = 28;

class IndentedSvg {
 public:
  std::string run(const Outline& outline) {
    draw(outline, kPadding);
    return fmt::format(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" font-family=\"monospace\" "
        "font-size=\"{2}\">\n<rect width=\"{0}\" height=\"{1}\" fill=\"#ffffff\"/>\n{3}</svg>\n",
        right_ + kPadding, bottom_ + kPadding, kFontSize, shapes_);
  }

 private:
  void draw(const Outline& outline, int left) {
    for (const Box& box : outline) {
      drawBox(box, left);
      for (size_t part = 0; part < box.parts.size(); ++part) {
        if (part > 0 && !box.parts[part].empty()) drawBox({{"else"}, box.shade}, left);
        draw(box.parts[part], left + kIndent);
      }
    }
  }

  void drawBox(const Box& box, int left) {
    const int width =
        static_cast<int>(std::ranges::max(c10::fmap(box.lines, characterCount))) * kCharacterWidth + 2 * kPadding;
    const int top = bottom_ + kPadding;
    const int height = static_cast<int>(box.lines.size()) * kLineHeight + kPadding;
    shapes_ += fmt::format("<rect x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\" rx=\"5\" fill=\"{}\" stroke=\"{}\"/>\n",
                           left, top, width, height, styleOf(box.shade).fill, styleOf(box.shade).stroke);
    for (int row = 0; const std::string& line : box.lines) {
      shapes_ += fmt::format("<text x=\"{}\" y=\"{}\" xml:space=\"preserve\">{}</text>\n", left + kPadding,
                             top + ++row * kLineHeight, escaped(line, {{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}}));
    }
    bottom_ = top + height;
    right_ = std::max(right_, left + width);
  }

  std::string shapes_;
  int right_ = 0, bottom_ = 0;
};

}  // namespace

std::string drawSvg(const Outline& outline) {
  const TemporaryFolder folder;
  writeAtomically(folder / "flow.dot", drawDot(outline));
  const auto status = runProgram({"dot", "-Tsvg", "-o", folder / "flow.svg", folder / "flow.dot"});
  if (!status) return IndentedSvg().run(outline);
  if (*status != 0) {
    throw Error("Graphviz's `dot` ended with status " + std::to_string(*status) +
                "; mend its installation, or write a .dot file and lay that out elsewhere");
  }
  return readFile(folder / "flow.svg");
}

}  // namespace cfopt::linter
