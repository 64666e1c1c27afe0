// A flow chart. Control flow is structured, so each part is centred on a line and needs no general graph layout.
#include <fmt/format.h>

#include "lint/drawing/outline.h"
#include "lint/text.h"

namespace cfopt::linter {
namespace {

// In pixels. Common monospace fonts are 0.6 of their size wide.
constexpr int kFontSize = 12, kLineHeight = 16, kPadding = 8, kGap = 22, kEmptyWidth = 70;
constexpr double kCharacterWidth = 0.61 * kFontSize;

struct Extent {
  int width = 0, height = 0;
};

int widthOf(std::string_view text) {
  return static_cast<int>(static_cast<double>(characterCount(text)) * kCharacterWidth) + 2 * kPadding;
}

Extent headExtent(const Box& box) {
  Extent extent{0, static_cast<int>(box.lines.size()) * kLineHeight + kPadding};
  for (const std::string& line : box.lines) extent.width = std::max(extent.width, widthOf(line));
  return extent;
}

class SvgWriter {
 public:
  std::string run(const Outline& outline) {
    const int legendWidth = drawLegend();
    const Extent chart = measure(outline);
    const int width = std::max(chart.width + 2 * kGap, legendWidth);
    const int height = draw(outline, width / 2, 3 * kGap, false) + kGap;
    return fmt::format(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} {1}\" "
        "font-family=\"monospace\" font-size=\"{2}\">\n<rect width=\"{0}\" height=\"{1}\" "
        "fill=\"#ffffff\"/>\n{3}</svg>\n",
        width, height, kFontSize, out_.str());
  }

 private:
  /// Each box has a gap above it, for the arrow.
  Extent measure(const Outline& outline) {
    if (const auto known = extents_.find(&outline); known != extents_.end()) return known->second;
    Extent whole{kEmptyWidth, 0};
    for (const Box& box : outline) {
      Extent extent = headExtent(box);
      if (box.parts.size() == 1) {
        const Extent body = measure(box.parts[0]);
        extent = {std::max(extent.width, body.width) + 2 * kGap, extent.height + body.height + kGap};
      } else if (box.parts.size() == 2) {
        const Extent first = measure(box.parts[0]);
        const Extent second = measure(box.parts[1]);
        extent = {std::max(extent.width, first.width + kGap + second.width),
                  extent.height + 3 * kGap / 2 + std::max(first.height, second.height)};
      }
      whole = {std::max(whole.width, extent.width), whole.height + kGap + extent.height};
    }
    return extents_[&outline] = whole;
  }

  /// Draws downwards from (x, y), and returns where it ends.
  int draw(const Outline& outline, int x, int y, bool isEntered = true) {
    for (const Box& box : outline) {
      if (std::exchange(isEntered, true)) {
        drawLine(fmt::format("M{} {}v{}m-4 -6l4 6l4 -6", x, y, kGap));
        y += kGap;
      }
      const Extent head = headExtent(box);
      drawBox(box, x - head.width / 2, y, head);
      y += head.height;
      if (box.parts.size() == 1) y = drawLoop(box, head, x, y);
      if (box.parts.size() == 2) y = drawSides(box, x, y);
    }
    return y;
  }

  int drawLoop(const Box& box, Extent head, int x, int y) {
    const int reach = std::max(head.width, measure(box.parts[0]).width) / 2 + kGap - 4;
    const int middle = y - head.height / 2;
    const int end = draw(box.parts[0], x, y);
    drawLine(fmt::format("M{} {}v{}H{}V{}H{}m-6 -4l6 4l-6 4", x, end, kGap / 2, x - reach, middle, x - head.width / 2));
    drawLine(fmt::format("M{} {}H{}V{}H{}", x + head.width / 2, middle, x + reach, end + kGap, x));
    return end + kGap;
  }

  int drawSides(const Box& box, int x, int y) {
    const Extent first = measure(box.parts[0]);
    const Extent second = measure(box.parts[1]);
    const int top = y + kGap;
    const int join = top + std::max(first.height, second.height) + kGap / 2;
    for (const size_t side : {0, 1}) {
      const int centre = side == 0 ? x - (second.width + kGap) / 2 : x + (first.width + kGap) / 2;
      drawLine(fmt::format("M{} {}v{}H{}V{}", x, y, kGap / 2, centre, top));
      drawText(side == 0 ? "true" : "false", centre + 5, top + 4, "#57606a");
      const int end = draw(box.parts[side], centre, top);
      drawLine(fmt::format("M{} {}V{}H{}", centre, end, join, x));
    }
    return join;
  }

  int drawLegend() {
    int x = kGap;
    for (const Shade shade : {Shade::Constant, Shade::Shape, Shade::State, Shade::DataLowered, Shade::DataLeft}) {
      const Box sample{{styleOf(shade).legend}, shade};
      drawBox(sample, x, kGap / 2, headExtent(sample));
      x += headExtent(sample).width + kPadding;
    }
    return x + kGap;
  }

  void drawBox(const Box& box, int left, int top, Extent extent) {
    const ShadeStyle& style = styleOf(box.shade);
    out_ << fmt::format(R"(<rect x="{}" y="{}" width="{}" height="{}" rx="5" fill="{}" stroke="{}"/>)", left, top,
                        extent.width, extent.height, style.fill, style.stroke)
         << '\n';
    for (int row = 0; const std::string& line : box.lines) {
      const bool isCaption = row > 0 && box.shade != Shade::Plain;
      drawText(line, left + kPadding, top + ++row * kLineHeight, isCaption ? style.stroke : "#1f2328");
    }
  }

  void drawText(std::string_view text, int x, int y, const char* colour) {
    out_ << fmt::format(R"(<text x="{}" y="{}" fill="{}" xml:space="preserve">{}</text>)", x, y, colour,
                        escaped(text, {{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}}))
         << '\n';
  }

  void drawLine(const std::string& path) { out_ << "<path d=\"" << path << "\" fill=\"none\" stroke=\"#57606a\"/>\n"; }

  std::ostringstream out_;
  std::unordered_map<const Outline*, Extent> extents_;
};

}  // namespace

std::string drawSvg(const Outline& outline) {
  return SvgWriter().run(outline);
}

}  // namespace cfopt::linter
