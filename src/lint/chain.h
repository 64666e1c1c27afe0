// Tells a chain of IR values as the source lines that it passes through.
#pragma once

#include "cfopt/lint.h"
#include "lint/facts.h"

namespace cfopt::linter {

/// Where `value` gets `source` from, then each line on the way to it. Tensor data is told from an argument where one is
/// behind it, rather than from the nearest weight.
std::vector<ChainStep> explainChain(const Facts& facts, const Value* value, Source source);

/// "the argument `x`", "the buffer `norm.mean`", "the result of `randn`".
std::string describeOrigin(const Facts& facts, const Value* value);

/// The operator as Python calls it, in backquotes.
std::string quotedName(const Node* node);

}  // namespace cfopt::linter
