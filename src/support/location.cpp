#include "support/location.h"

#include <algorithm>
#include <regex>

namespace cfopt {
namespace {

using torch::jit::SourceRange;

SourceRange originalRange(SourceRange range) {
  while (auto earlier = range.findSourceRangeThatGenerated()) range = *earlier;
  return range;
}

Location locateRange(const SourceRange& generated) {
  if (!generated.source()) return {};
  const SourceRange range = originalRange(generated);
  const auto& source = range.source();
  // Saving turns a missing file name into an empty one.
  if (!source || source->filename().value_or("").empty() || range.start() >= source->size()) return {};
  const size_t row = source->lineno_for_offset(range.start());
  std::string text = source->get_line(row).str();
  while (!text.empty() && (text.back() == '\n' || text.back() == '\r')) text.pop_back();
  const size_t column = std::min(range.start() - source->offset_for_line(row), text.size());
  const size_t length = std::min(range.size(), text.size() - column);
  return {*source->filename(), static_cast<int>(source->lineno_to_source_lineno(row)), static_cast<int>(column) + 1,
          static_cast<int>(length), std::move(text)};
}

/// TorchScript gives `self.name = ...` no range, so it is looked up in the source from the code just before it.
Location locateAssignment(const Node* node) {
  const std::string name = '.' + node->s(attr::name);
  static const std::regex assigns(R"(^[ \t]*(,[^=()\n]*|\*\*|//|<<|>>|[-+*/%|&^])?=[^=])");
  const Node* owner = node->owningBlock()->owningNode();
  const Node* maker = node->input(1)->node();
  for (const Node* near : std::array<const Node*, 4>{node->prev(), maker, owner, node->next()}) {
    if (near == nullptr || locateRange(near->sourceRange()).line == 0) continue;
    const SourceRange range = originalRange(near->sourceRange());
    const std::string text = range.source()->text_str().str();
    const size_t line = range.source()->offset_for_line(range.source()->lineno_for_offset(range.start()));
    const auto assignsAt = [&](size_t at) { return std::regex_search(text.substr(at + name.size(), 200), assigns); };
    size_t at = near == node->next() ? text.rfind(name, range.start()) : text.find(name, line);
    while (at != std::string::npos && at > 0 && !assignsAt(at)) {
      at = near == node->next() ? text.rfind(name, at - 1) : text.find(name, at + 1);
    }
    if (at != std::string::npos) return locateRange(SourceRange(range.source(), at + 1, at + name.size()));
  }
  return {};
}

}  // namespace

Location locateCall(const Node* node) {
  Location location;
  if (!node->callstack()) return location;
  const auto frames = (*node->callstack())->vec();
  for (auto frame = frames.rbegin(); frame != frames.rend() && location.line == 0; ++frame) {
    location = locateRange(std::get<1>(*frame));
  }
  return location;
}

// The node's own range, or that of the call which brought it in from one of TorchScript's built-in functions.
Location locateExactly(const Node* node) {
  Location location = locateRange(node->sourceRange());
  if (location.line == 0 && node->kind() == prim::SetAttr) location = locateAssignment(node);
  return location.line > 0 ? location : locateCall(node);
}

std::string Location::str() const {
  return line > 0 ? file + ":" + std::to_string(line) : "<unknown line>";
}

Location locate(const Node* node) {
  // The If on the flag of a break or return has no range: the branch that set the flag stands for it.
  constexpr int kMaxSteps = 32;
  for (int step = 0; node != nullptr && step < kMaxSteps; ++step) {
    if (Location location = locateExactly(node); location.line > 0) return location;
    const bool hasSource = !node->inputs().empty() && node->input(0)->node()->kind() != prim::Constant;
    node = hasSource ? node->input(0)->node() : node->owningBlock()->owningNode();
  }
  return {};
}

}  // namespace cfopt
