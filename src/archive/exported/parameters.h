// The parameters of `forward`. A program is only right for arguments like those of its export, so they are checked.
#pragma once

#include "archive/exported/format.h"
#include "passes/support/emitter.h"

namespace cfopt::exported {

struct Parameters {
  std::vector<c10::Argument> declared;
  std::vector<Value*> leaves;  // One for each of the user's inputs to the exported graph.
};

/// Adds inputs to the graph, and the nodes that take them apart and check them. `inputs` are the user's.
Parameters addParameters(const Emitter& emit, const Json& program, const std::vector<Argument>& inputs);

/// How the whole program is called: the specs of its inputs and outputs, and the names of its parameters.
const Json& callSignatureOf(const Json& program);

}  // namespace cfopt::exported
