// The rules themselves. Each function adds a hazard for every node at fault, however many share a line.
#pragma once

#include "lint/facts.h"

namespace cfopt::linter {

struct Hazard {
  RuleId rule;
  const Node* node;
  Targets targets;
  std::string message;
  const Value* cause = nullptr;   // Where its chain ends, if it has one. Made on demand, as most hazards repeat a line.
  Source source = Source::Data;   // What the chain starts from.
  const Node* control = nullptr;  // The If or Loop that makes an effect conditional.
};
using Hazards = std::vector<Hazard>;

/// Branches, loops, reads and shapes that follow tensor data.
void checkData(const Facts& facts, Hazards& hazards);
/// What follows the buffers and attributes that the method changes.
void checkState(const Facts& facts, Hazards& hazards);
/// Writes, raises, random numbers and collectives under a condition on data.
void checkEffects(const Facts& facts, Hazards& hazards);
/// Unused functions, and tensors that a tracer cannot see.
void checkScripting(const Facts& facts, Hazards& hazards);
/// Branches and loops on the sizes of inputs.
void checkSizes(const Facts& facts, Hazards& hazards);

/// Whether the node is an If that raises on one side and has no other effect or result, as an assert is.
bool onlyGuardsRaise(const Node* node);

}  // namespace cfopt::linter
