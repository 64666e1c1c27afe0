// The operators that kernels can hold. A row serves every overload of its operators, and their in-place forms.
#pragma once

#include "translate/call.h"

namespace cfopt::translate {

using Translator = std::function<void(Call&)>;

struct OperatorRow {
  std::string_view names;  // Separated by spaces. "aten::" may be left out, and so may aliases such as `clip`.
  Translator translate;
};

using OperatorRows = std::vector<OperatorRow>;

OperatorRows elementwiseRows();
OperatorRows factoryRows();
OperatorRows indexingRows();
OperatorRows matrixRows();
OperatorRows movementRows();
OperatorRows orderRows();
OperatorRows reductionRows();
/// For calls on Python numbers alone.
OperatorRows numberRows();

/// Null if there is no row.
const Translator* findTensorOperator(Symbol kind);
const Translator* findNumberOperator(Symbol kind);

/// The qualified names in `names`.
std::vector<Symbol> symbolsIn(std::string_view names);

/// The qualified name of every operator that has a row.
std::vector<std::string> translatedOperators();

}  // namespace cfopt::translate
