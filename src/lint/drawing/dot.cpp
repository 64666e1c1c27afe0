#include <fmt/format.h>
#include <sstream>

#include "lint/drawing/outline.h"
#include "lint/text.h"

namespace cfopt::linter {
namespace {

std::string dotLabel(const std::vector<std::string>& lines) {
  std::string label;
  for (const std::string& line : lines) label += escaped(line, {{'"', "\\\""}, {'\\', "\\\\"}, {'&', "&amp;"}}) + "\\l";
  return label;
}

class DotWriter {
 public:
  std::string run(const Outline& outline) {
    out_ << "digraph {\n  node [shape=box, style=\"filled,rounded\", fontname=monospace, fontsize=10];\n"
            "  edge [fontname=monospace, fontsize=9];\n";
    write(outline, {});
    return out_.str() + "}\n";
  }

 private:
  /// An edge that waits for the box which comes next.
  struct Exit {
    size_t box;
    const char* label;
  };
  using Exits = std::vector<Exit>;

  void connect(const Exits& exits, size_t box) {
    for (const Exit& exit : exits) out_ << fmt::format("  n{} -> n{} [label=\"{}\"];\n", exit.box, box, exit.label);
  }

  Exits write(const Outline& outline, Exits exits) {
    for (const Box& box : outline) {
      const size_t id = boxes_++;
      const ShadeStyle& style = styleOf(box.shade);
      out_ << fmt::format("  n{} [label=\"{}\", fillcolor=\"{}\", color=\"{}\"];\n", id, dotLabel(box.lines),
                          style.fill, style.stroke);
      connect(exits, id);
      exits = {{id, ""}};
      if (box.parts.size() == 1) {
        connect(write(box.parts[0], {{id, "trip"}}), id);
        exits = {{id, "done"}};
      } else if (box.parts.size() == 2) {
        exits = write(box.parts[0], {{id, "true"}});
        std::ranges::copy(write(box.parts[1], {{id, "false"}}), std::back_inserter(exits));
      }
    }
    return exits;
  }

  std::ostringstream out_;
  size_t boxes_ = 0;
};

}  // namespace

std::string drawDot(const Outline& outline) {
  return DotWriter().run(outline);
}

}  // namespace cfopt::linter
