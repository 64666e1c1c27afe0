// Learns from autograd how an operator shares a gradient, for each order in which its operands can stand.
#include <torch/csrc/autograd/function.h>

#include <future>
#include <mutex>

#include "operators/forms/elementwise.h"
#include "support/per_process.h"

namespace cfopt::forms {
namespace {

/// The answers to a fixed list of questions: whether each operand is NaN, and then `<` and `==` of each pair.
using Order = std::vector<bool>;
/// By order, the share of each operand.
using Shares = std::map<Order, std::vector<double>>;

template <class Number>
auto questionsAbout(const std::vector<Number>& operands) {
  // NOLINTNEXTLINE(misc-redundant-expression)
  auto answers = c10::fmap(operands, [](const Number& operand) { return operand != operand; });
  for (size_t i = 0; i < operands.size(); ++i) {
    for (size_t j = i + 1; j < operands.size(); ++j)
      answers.insert(answers.end(), {operands[i] < operands[j], operands[i] == operands[j]});
  }
  return answers;
}

std::vector<double> sharesAt(const Call& call, const std::vector<int>& positions, const std::vector<double>& numbers) {
  Stack arguments = call.arguments();
  for (size_t i = 0; i < positions.size(); ++i) {
    IValue& argument = arguments[positions[i]];
    argument = argument.isTensor() ? IValue(at::full({1}, numbers[i], at::kDouble).requires_grad_()) : numbers[i];
  }
  // Not through the engine, which would start its threads.
  const auto node = call.run(arguments)[0].toTensor().grad_fn();
  const std::vector<at::Tensor> gradients = (*node)({at::ones({1}, at::kDouble)});
  return c10::fmap(positions, [&](int position) {
    if (!arguments[position].isTensor()) return 0.0;
    const auto& edges = node->next_edges();
    const auto edge = std::ranges::find(edges, torch::autograd::impl::gradient_edge(arguments[position].toTensor()));
    return gradients.at(edge - edges.begin()).item<double>();
  });
}

Shares askAutograd(const Call& call, const std::vector<int>& positions) {
  constexpr std::array kNumbers{1.0, 2.0, 3.0, std::numeric_limits<double>::quiet_NaN()};
  Shares shares;
  for (size_t code = 0; code < size_t{1} << (2 * positions.size()); ++code) {
    std::vector<double> numbers(positions.size());
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = kNumbers.at(code >> (2 * i) & 3);
    if (const Order order = questionsAbout(numbers); !shares.contains(order))
      shares[order] = sharesAt(call, positions, numbers);
  }
  return shares;
}

const Shares& sharesOf(const Call& call) {
  struct Known {
    std::mutex mutex;
    std::map<std::pair<const c10::FunctionSchema*, std::vector<int>>, Shares> shares;
  };
  std::vector<int> positions;
  for (int position = 0; position < std::ssize(call.arguments()); ++position) {
    if (call.has(position)) positions.push_back(position);
  }
  auto& [mutex, shares] = perProcess<Known>();
  const std::lock_guard lock(mutex);
  Shares& known = shares[{&call.node()->schema(), positions}];
  // A new thread has none of the caller's modes and hooks.
  if (known.empty()) known = std::async(std::launch::async, [&] { return askAutograd(call, positions); }).get();
  return known;
}

/// The orders from `begin` to `end` agree on the questions before `depth`.
Expr gradientAmong(Shares::const_iterator begin, Shares::const_iterator end, const Exprs& questions, size_t depth,
                   size_t operand, Expr gradient) {
  if (depth == questions.size()) {
    const double share = begin->second[operand];
    return share == 0 ? gradient.constant(0) : gradient * share;
  }
  const auto middle = std::find_if(begin, end, [&](const auto& entry) { return entry.first[depth]; });
  if (middle == begin || middle == end) return gradientAmong(begin, end, questions, depth + 1, operand, gradient);
  const Expr ifTrue = gradientAmong(middle, end, questions, depth + 1, operand, gradient);
  return select(questions[depth], ifTrue, gradientAmong(begin, middle, questions, depth + 1, operand, gradient));
}

}  // namespace

Derivative byOrder(int arity) {
  const auto formula = [](D x) {
    const Shares& shares = sharesOf(x.call);
    const Exprs questions = questionsAbout(x.operands);
    Exprs gradients;
    while (gradients.size() < x.operands.size())
      gradients.push_back(gradientAmong(shares.begin(), shares.end(), questions, 0, gradients.size(), x.g));
    return gradients;
  };
  return slopes(arity, formula);
}

}  // namespace cfopt::forms
