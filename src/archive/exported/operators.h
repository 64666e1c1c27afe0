// Calls of the dispatcher's operators, as TorchScript can run and save them.
#pragma once

#include "archive/exported/format.h"
#include "passes/support/emitter.h"

namespace cfopt::exported {

struct Operand {
  std::vector<Value*> values;  // One, unless it is a list.
  bool isList = false;
};

struct OperatorCall {
  c10::OperatorName name;
  std::map<std::string, Operand> operands;  // By the names in the schema. Those with defaults may be missing.
  std::vector<Argument> results;
  bool givesBools = false;  // The first result is a tensor of them.
};

/// Throws Error if the operator is not loaded.
const c10::FunctionSchema& schemaOf(const c10::OperatorName& name);

/// A value for each result, with lists taken apart. Throws Error for an operator that cannot be kept.
std::vector<Value*> emitOperator(const Emitter& emit, OperatorCall call);

}  // namespace cfopt::exported
