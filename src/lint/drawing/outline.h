// A method's control flow as a tree of labelled boxes, and the two ways to draw it.
#pragma once

#include <array>

#include "cfopt/lower.h"
#include "lint/entries.h"

namespace cfopt::linter {

/// What a branch or loop follows. Straight code has no colour of its own.
enum class Shade : uint8_t { Plain, Constant, Shape, State, DataLowered, DataLeft };

struct ShadeStyle {
  const char *legend, *fill, *stroke;
};
inline constexpr std::array<ShadeStyle, 6> kShadeStyles = {{{"code", "#ffffff", "#8c959f"},
                                                            {"constant", "#e4e7eb", "#57606a"},
                                                            {"shape or flag", "#d6e9ff", "#0b5cad"},
                                                            {"module state", "#eadcff", "#6f42c1"},
                                                            {"data: lowered", "#ffedb8", "#9a6700"},
                                                            {"data: left", "#ffd3cf", "#c01c28"}}};
inline const ShadeStyle& styleOf(Shade shade) {
  return kShadeStyles[static_cast<size_t>(shade)];
}

struct Box;
using Outline = std::vector<Box>;

struct Box {
  std::vector<std::string> lines;  // Printable, and short enough to draw.
  Shade shade = Shade::Plain;
  std::vector<Outline> parts;  // The two sides of a branch, or the body of a loop.
};

/// From the method's head to its end, with what lowering for `target` would do.
Outline outlineOf(const Entry& entry, Target target);

std::string drawDot(const Outline& outline);
/// Laid out by Graphviz if `dot` is on the path.
std::string drawSvg(const Outline& outline);

}  // namespace cfopt::linter
