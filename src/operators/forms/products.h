// Matrix products, for the operators and derivatives that are made of them.
#pragma once

#include "operators/forms/code.h"

namespace cfopt::forms {

/// The views of torch.matmul, as batches of matrices of one rank.
struct Product {
  Product(View result, View first, View second, View added);

  View out, left, right, addend;
};

/// What becomes of a sum of products, given the addend's element. With none, it is added to what the result holds.
using Finish = c10::function_ref<Expr(Expr sum, const View& addend)>;

void multiply(Code& code, const Product& product, Finish finish = {});

/// Adds the gradients of `left @ right` to the targets, which are shaped like those.
void multiplyBack(Code& code, const View& gradient, const View& left, const View& right,
                  const std::optional<View>& leftTarget, const std::optional<View>& rightTarget);

View transposed(const View& matrices);

}  // namespace cfopt::forms
