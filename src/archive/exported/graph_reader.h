// The nodes of an exported graph as TorchScript, with real branches and loops for the higher-order operators.
//
//   y = cond(p, f, g, (x,))            ->    y = f(x) if bool(p) else g(x)
//   y = while_loop(p, f, (x,), ())     ->    y = x; while bool(p(y)): y = f(y)
//   c, y = scan(f, (c,), (x,), ())     ->    for row in x: c, out = f(c, row); outs.append(out)
#pragma once

#include <torch/csrc/jit/api/compilation_unit.h>

#include "archive/exported/format.h"
#include "passes/support/emitter.h"

namespace cfopt::exported {

/// Appends the nodes of `graph` to `block`, and returns its outputs. A node with no source line gets that of the
/// block's return node. Throws Error, with the line, for a node that cannot be read.
std::vector<Value*> readGraph(const Json& graph, const std::vector<Value*>& inputs, Block* block,
                              const std::shared_ptr<torch::jit::CompilationUnit>& unit);

}  // namespace cfopt::exported
