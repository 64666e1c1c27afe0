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

/// A loaded source is a list of lines, which libtorch walks from the top to find one. So each is joined once.
const std::string& textOf(const std::shared_ptr<torch::jit::Source>& source) {
  constexpr size_t kMostKept = 64;
  thread_local std::map<std::weak_ptr<torch::jit::Source>, std::string, std::owner_less<>> texts;
  if (const auto known = texts.find(source); known != texts.end()) return known->second;
  if (texts.size() == kMostKept) texts.clear();
  return texts.emplace(source, source->text_str().str()).first->second;
}

Location locateIn(const SourceRange& range) {
  const auto& source = range.source();
  // Saving turns a missing file name into an empty one.
  if (!source || source->filename().value_or("").empty() || range.start() >= source->size()) return {};
  const size_t row = source->lineno_for_offset(range.start());
  const std::string& whole = textOf(source);
  const size_t lineStart = source->offset_for_line(row);
  std::string text = whole.substr(lineStart, whole.find('\n', lineStart) - lineStart);
  while (text.ends_with('\r')) text.pop_back();
  const size_t column = std::min(range.start() - lineStart, text.size());
  const size_t length = std::min(range.size(), text.size() - column);
  return {*source->filename(), static_cast<int>(source->lineno_to_source_lineno(row)), static_cast<int>(column) + 1,
          static_cast<int>(length), std::move(text)};
}

Location locateRange(const SourceRange& generated) {
  return generated.source() ? locateIn(originalRange(generated)) : Location();
}

/// The first of the nodes just before or after `node` that has a line of its own, in its original source.
SourceRange rangeBeside(const Node* node, bool after) {
  constexpr int kReach = 8;
  const Block* block = node->owningBlock();
  for (int step = 0; step < kReach && node != block->owningNode(); ++step) {
    node = after ? node->next() : node->prev();
    if (node == block->param_node() || node == block->return_node()) node = after ? nullptr : block->owningNode();
    if (node == nullptr) break;
    if (node->kind() != prim::Constant && locateRange(node->sourceRange()).line > 0)
      return originalRange(node->sourceRange());
  }
  return {};
}

/// TorchScript gives no range to `self.name = ...`, `.tolist()` or `.data`, so they are looked up in the source around.
Location locateByName(const Node* node) {
  const bool assigns = node->kind() == prim::SetAttr;
  if (!assigns && node->kind() != prim::tolist && node->kind() != kPrimData) return {};
  static const std::regex assignment(R"(^[ \t]*(,[^=()\n]*|\*\*|//|<<|>>|[-+*/%|&^])?=[^=])");
  static const std::regex wordEnd(R"(^(\W|$))");
  const std::string name = '.' + (assigns ? node->s(attr::name) : node->kind().toUnqualString());
  for (const bool after : {!assigns, assigns}) {
    const SourceRange near = rangeBeside(node, after);
    if (!near.source()) continue;
    const std::string& text = textOf(near.source());
    const auto fits = [&](size_t at) {
      constexpr size_t kLookAhead = 200;
      return std::regex_search(text.substr(at + name.size(), kLookAhead), assigns ? assignment : wordEnd);
    };
    const size_t lineStart = text.rfind('\n', near.start()) + 1;
    size_t at =
        after ? text.rfind(name, assigns ? lineStart : text.find('\n', near.start())) : text.find(name, lineStart);
    while (at != std::string::npos && at > 0 && !fits(at))
      at = after ? text.rfind(name, at - 1) : text.find(name, at + 1);
    if (at != std::string::npos) return locateRange(SourceRange(near.source(), at + 1, at + name.size()));
  }
  return {};
}

/// Whether the location is in a file, rather than in source that was compiled from a string.
bool isInFile(const Location& location) {
  return location.line > 0 && location.file != "<string>";
}

/// TorchScript writes `2 / x` and its kin as functions from a string, and inlines them among the code of a file.
bool isAmongCodeOfFile(const Node* node) {
  const auto isOfSameCallInFile = [&](const Node* near) {
    return near->callstack() == node->callstack() && isInFile(locateRange(near->sourceRange()));
  };
  constexpr int kReach = 4;
  const Node *before = node, *after = node;
  for (int step = 0; step < kReach; ++step) {
    before = before->prev();
    after = after->next();
    if (isOfSameCallInFile(before) || isOfSameCallInFile(after)) return true;
  }
  const Node* owner = node->owningBlock()->owningNode();
  return owner != nullptr && isOfSameCallInFile(owner);
}

using HasLine = bool (*)(const Node*);

const Node* firstWithin(const Node* node, HasLine hasLine) {
  if (node->kind() != prim::Constant && hasLine(node)) return node;  // Pooled constants have any line.
  for (const Block* block : node->blocks()) {
    for (const Node* inner : block->nodes()) {
      if (const Node* found = firstWithin(inner, hasLine)) return found;
    }
  }
  return nullptr;
}

const Node* nearest(const Node* node, HasLine hasLine) {
  // The If on the flag of a break or return has no range: the branch that set the flag stands for it.
  constexpr int kMaxSteps = 32;
  const Node* cause = node;
  for (int step = 0; cause != nullptr && step < kMaxSteps; ++step) {
    if (hasLine(cause)) return cause;
    const Node* source = cause->inputs().empty() ? nullptr : cause->input(cause->kind() == prim::SetAttr)->node();
    cause = source != nullptr && source->kind() != prim::Constant ? source : cause->owningBlock()->owningNode();
  }
  // A graph with no lines is searched once, and not for each of its nodes.
  thread_local std::map<HasLine, std::weak_ptr<const Graph>> searchedInVain;
  const auto graph = node->owningGraph()->weak_from_this();
  if (searchedInVain[hasLine].lock().get() == node->owningGraph()) return nullptr;
  for (; node != nullptr; node = node->owningBlock()->owningNode()) {
    const Node *first = node->owningBlock()->param_node(), *last = node->owningBlock()->return_node();
    for (const Node *after = node, *before = node; after != last || before != first;) {
      for (const Node* near : {after, before}) {
        if (const Node* found = firstWithin(near, hasLine)) return found;
      }
      after = after == last ? last : after->next();
      before = before == first ? first : before->prev();
    }
  }
  searchedInVain[hasLine] = graph;
  return nullptr;
}

}  // namespace

Location locateCall(const Node* node) {
  Location location;
  if (!node->callstack()) return location;
  const auto frames = (*node->callstack())->vec();
  for (auto frame = frames.rbegin(); frame != frames.rend() && !isInFile(location); ++frame) {
    Location call = locateRange(std::get<1>(*frame));
    if (location.line == 0 || isInFile(call)) location = std::move(call);
  }
  return location;
}

std::vector<SourceRange> originalRanges(const Node* node) {
  std::vector<SourceRange> ranges;
  const auto add = [&](const SourceRange& range) {
    if (range.source()) ranges.push_back(originalRange(range));
  };
  add(node->sourceRange());
  if (!node->callstack()) return ranges;
  for (const auto& frame : (*node->callstack())->vec()) add(std::get<1>(frame));
  return ranges;
}

// The node's own range, or that of the call which brought it in from one of TorchScript's built-in functions.
Location locateExactly(const Node* node) {
  Location location = locateRange(node->sourceRange());
  if (location.line == 0) location = locateByName(node);
  if (isInFile(location)) return location;
  if (location.line > 0 && isAmongCodeOfFile(node)) return {};
  Location call = locateCall(node);
  return location.line == 0 || isInFile(call) ? call : location;
}

std::string Location::str() const {
  return line > 0 ? file + ":" + std::to_string(line) : file;
}

const Node* locatedNode(const Node* node) {
  return nearest(node, [](const Node* near) {
    const Location own = locateRange(near->sourceRange());
    return isInFile(own) || (own.line > 0 && own.file == locateExactly(near).file);
  });
}

Location locate(const Node* node) {
  if (Location own = locateExactly(node); own.line > 0) return own;
  if (const Node* near = nearest(node, [](const Node* n) { return locateExactly(n).line > 0; }))
    return locateExactly(near);
  const Node* saved = nearest(node, [](const Node* near) { return locateIn(near->sourceRange()).line > 0; });
  if (saved != nullptr) return locateIn(saved->sourceRange());
  const auto inputs = node->owningGraph()->inputs();
  const bool isMethod = !inputs.empty() && inputs[0]->type()->is_module();
  return {isMethod ? "a method of " + inputs[0]->type()->repr_str() : "a function with no source"};
}

}  // namespace cfopt
