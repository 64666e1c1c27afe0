// The names of cf-opt's operators and node attributes.
#pragma once

#include <ATen/core/symbol.h>

#include <string_view>

namespace cfopt::cf {

inline const c10::Symbol cond = c10::Symbol::fromQualString("cf::cond");
inline const c10::Symbol while_loop = c10::Symbol::fromQualString("cf::while_loop");
inline const c10::Symbol check = c10::Symbol::fromQualString("cf::check");
inline const c10::Symbol size = c10::Symbol::fromQualString("cf::size");
inline const c10::Symbol absent = c10::Symbol::fromQualString("cf::absent");
inline const c10::Symbol fix_shape = c10::Symbol::fromQualString("cf::fix_shape");
/// A tensor whose elements are their own positions, in row-major order.
inline const c10::Symbol positions = c10::Symbol::fromQualString("cf::positions");
/// A tensor, with the elements at a view of its positions replaced.
inline const c10::Symbol store = c10::Symbol::fromQualString("cf::store");
/// A tensor, in whose place the program has another name for the other operands, or for a part of them.
inline const c10::Symbol stands_for = c10::Symbol::fromQualString("cf::stands_for");
/// The results of a custom autograd.Function, with its backward. Python defines it, in _capture/custom_functions.py.
inline const c10::Symbol custom_backward = c10::Symbol::fromQualString("cf::custom_backward");
/// The two ends of torch.func.grad: a copy of an argument, and a result's gradients with respect to such copies.
inline const c10::Symbol watch = c10::Symbol::fromQualString("cf::watch");
inline const c10::Symbol gradient = c10::Symbol::fromQualString("cf::gradient");

/// On a `raise` that a sample may reach although the original program has no error.
inline const c10::Symbol assumed = c10::Symbol::attr("cfopt_assumed");
/// On an If or Loop that is being lowered: its conditions are aten::Bool of 0-d bool tensors.
inline const c10::Symbol lowered = c10::Symbol::attr("cfopt_lowered");
/// On a lowered If or Loop that becomes a cf:: operator rather than a select.
inline const c10::Symbol functional = c10::Symbol::attr("cfopt_functional");
/// On a Loop that is known to run at least once.
inline const c10::Symbol entered = c10::Symbol::attr("cfopt_entered");
/// On a Loop: if its trips follow a source, so do the numbers that it carries, within the loop too.
inline const c10::Symbol carriesTensors = c10::Symbol::attr("cfopt_carries_tensors");
/// On an aten::set_grad_enabled that is one end of a `with` block.
inline const c10::Symbol balanced = c10::Symbol::attr("cfopt_balanced");
/// On a raise that stands for a failing operator: the original words this error differently.
inline const c10::Symbol paraphrase = c10::Symbol::attr("cfopt_paraphrase");
/// On an operator whose outcome its helper has seen to: an index is in range, a squeeze must leave no dimension, and
/// an assertion fails.
inline const c10::Symbol foreseen = c10::Symbol::attr("cfopt_foreseen");

/// In a typed graph: nothing reads the old elements of the first operand afterwards, so the result may take their
/// memory. It names the operator that does so.
inline const c10::Symbol reuses = c10::Symbol::attr("reuses");
/// In a typed graph, on a cf::store: autograd does not see the write, so the old elements keep the gradient. It
/// names the view that hides it.
inline const c10::Symbol unrecorded = c10::Symbol::attr("unrecorded");
/// In a typed graph, on a cf::custom_backward whose Subgraph is its backward: for each input of that, its position
/// among the gradients of the results and the saved tensors.
inline const c10::Symbol operands = c10::Symbol::attr("operands");
/// In a typed graph: which node of the source this one stands for.
inline const c10::Symbol origin = c10::Symbol::attr("cfopt_origin");

inline bool isOurs(c10::Symbol kind) {
  return std::string_view(kind.toQualString()).starts_with("cf::");
}

}  // namespace cfopt::cf
