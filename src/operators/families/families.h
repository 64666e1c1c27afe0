// The rows of the operator table, a file for each family.
#pragma once

#include "operators/forms/pullback.h"
#include "operators/operators.h"

namespace cfopt::forms {

using Rows = std::vector<Operator>;

inline constexpr uint32_t kSimple = kElementwise | kCheap;
inline constexpr uint32_t kPredicate = kGivesMask | kNoGradient | kCheap;
inline constexpr uint32_t kRearranges = kLinear | kKeepsDtype;
inline constexpr uint32_t kPlainView = kRearranges | kViews;

/// The kernel form of a view.
void emitView(Call& call);

Rows arithmeticRows();
Rows logicRows();
Rows functionRows();
Rows activationRows();
Rows factoryRows();
Rows drawRows();
Rows queryRows();
Rows movementRows();
Rows indexingRows();
Rows reductionRows();
Rows orderRows();
Rows matrixRows();
Rows storeRows();
Rows normalisationRows();
Rows linearSystemRows();
Rows lossRows();

}  // namespace cfopt::forms
