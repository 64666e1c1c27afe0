#include "lint/drawing/outline.h"

#include <fmt/format.h>

#include "lint/callers.h"
#include "lint/cures.h"
#include "lint/text.h"
#include "support/location.h"
#include "support/symbols.h"

namespace cfopt::linter {
namespace {

constexpr size_t kLineWidth = 56;
constexpr size_t kLinesPerBox = 4;

std::string shortened(std::string_view text) {
  std::string line = printable(text);
  if (characterCount(line) <= kLineWidth) return line;
  // Cut at a character's first byte.
  for (size_t end = kLineWidth - 3;; ++end) {
    if (characterCount(line.substr(0, end + 1)) > kLineWidth - 3) return line.substr(0, end) + "...";
  }
}

void appendWrapped(std::vector<std::string>& lines, const std::string& text) {
  std::istringstream words(text);
  std::string line;
  for (std::string word; words >> word;) {
    if (!line.empty() && line.size() + word.size() >= kLineWidth) lines.push_back(shortened(std::exchange(line, "")));
    line += (line.empty() ? "" : " ") + word;
  }
  lines.push_back(shortened(line));
}

std::string numberedLine(const Location& place) {
  return shortened(fmt::format("{:>2}  {}", place.line, codeOf(place.text)));
}

class Outliner {
 public:
  Outliner(const Entry& entry, Target target) : facts_(entry), leftovers_(entry, target) {}

  Outline run() {
    const auto nameOf = [](const c10::Argument& argument) { return argument.name(); };
    const auto arguments = c10::fmap(facts_.entry.function->getSchema().arguments(), nameOf);
    Outline outline{{{shortened(facts_.entry.function->name() + '(' + c10::Join(", ", arguments) + ')')}}};
    for (Box& box : outlineBlock(facts_.graph->block(), {})) outline.push_back(std::move(box));
    outline.push_back({{"end"}});
    return outline;
  }

 private:
  Outline outlineBlock(Block* block, const std::string& head) {
    Outline outline;
    addBlock(block, head, outline);
    for (Box& box : outline) {
      if (box.shade != Shade::Plain || box.lines.size() <= kLinesPerBox) continue;
      const size_t hidden = box.lines.size() - kLinesPerBox + 1;
      box.lines.resize(kLinesPerBox);
      box.lines.back() = "... " + counted(hidden, "more line");
    }
    return outline;
  }

  void addBlock(Block* block, const std::string& head, Outline& outline) {
    for (Node* node : block->nodes()) {
      if (node->kind() == prim::Constant || node->kind() == prim::Uninitialized || node->kind() == prim::GetAttr)
        continue;
      const Shade shade = shadeOf(node);
      if (shade != Shade::Plain && !isPlumbing(node, shade)) {
        addControlFlow(node, shade, outline);
        continue;
      }
      for (Block* inner : node->blocks()) addBlock(inner, head, outline);
      if (isControlFlow(node) || locateExactly(node).line == 0) continue;
      const std::string line = numberedLine(placeOf(node));
      if (line == head) continue;
      if (outline.empty() || outline.back().shade != Shade::Plain) outline.emplace_back();
      if (std::ranges::count(outline.back().lines, line) == 0) outline.back().lines.push_back(line);
    }
  }

  /// Branches that the user did not write: on the flag of a `break`, or on shapes inside PyTorch and lowering's
  /// helpers.
  static bool isPlumbing(const Node* node, Shade shade) {
    if (!isControlFlow(node)) return false;
    if (node->kind() == prim::If && locateExactly(node).line == 0 && locate(node).line > 0) return true;
    return isInHelper(node) || (shade <= Shade::Shape && isInPyTorch(locate(node)) && locateCall(node).line > 0);
  }

  Shade shadeOf(const Node* node) {
    if (node->kind() == cf::cond || node->kind() == cf::while_loop) return Shade::DataLowered;
    if (!isControlFlow(node)) return Shade::Plain;
    if ((facts_.brokenByControl(node) & kVmap) != 0) return whyLeft(node) ? Shade::DataLeft : Shade::DataLowered;
    if (facts_.recorded.controlFollows(node, Source::Batch)) return Shade::DataLowered;
    if (facts_.recorded.controlFollows(node, Source::State)) return Shade::State;
    return facts_.recorded.controlFollows(node, Source::Shape) ? Shade::Shape : Shade::Constant;
  }

  std::optional<Remark> whyLeft(const Node* node) { return leftovers_.whyLeft({RuleId::DataBranch, node}); }

  void addControlFlow(Node* node, Shade shade, Outline& outline) {
    const Location place = placeOf(node);
    const std::string head = place.line > 0 ? numberedLine(place) : node->kind() == prim::If ? "if" : "loop";
    // The box shows the line that computes its condition.
    if (!outline.empty() && outline.back().shade == Shade::Plain) {
      std::erase(outline.back().lines, head);
      if (outline.back().lines.empty()) outline.pop_back();
    }
    Box box{{head}, shade};
    const std::string module = moduleOf(node);
    std::string caption = styleOf(shade).legend + (module.empty() ? "" : ", in " + module);
    if (shade == Shade::DataLeft && !whyLeft(node)->reason.empty()) {
      const std::string reason = whyLeft(node)->reason;
      caption += ", as " + reason.substr(0, reason.find(" ("));  // The place in brackets is a long path.
    }
    appendWrapped(box.lines, caption);
    for (Block* block : node->blocks()) box.parts.push_back(outlineBlock(block, head));
    outline.push_back(std::move(box));
  }

  Facts facts_;
  Leftovers leftovers_;
};

}  // namespace

Outline outlineOf(const Entry& entry, Target target) {
  return Outliner(entry, target).run();
}

}  // namespace cfopt::linter
