// One node of a typed graph, as the derivative of its operator sees it.
#pragma once

#include "operators/forms/call.h"

namespace cfopt::forms {

class Pullback {
 public:
  /// Where the gradient of a value adds up, if anything needs it.
  using Targets = c10::function_ref<std::optional<View>(const Value*)>;

  /// `call` has its results.
  Pullback(Call& call, View gradient, Targets targets) : call(call), gradient(std::move(gradient)), targets_(targets) {}

  Code& code() const { return call.code(); }
  View result(size_t position = 0) const { return code().locate(call.results()[position].toTensor()); }

  /// Of an argument, or of an element of the list that is the first argument.
  std::optional<View> target(const ArgumentKey& key) const;
  std::optional<View> targetInList(size_t position) const;

  /// Adds `term`, for each place of the result, to the gradient of an argument that was broadcast to it.
  void add(const ArgumentKey& key, Code::Element term, int64_t weight = kPlain) const;
  /// Adds the gradient as it now is. That of a kUpdates operator may already lie where the first argument's does.
  void passOn(const ArgumentKey& key = 0) const;

  Call& call;
  /// Of the first result, in at least single precision. Nothing reads it afterwards, so it may be changed.
  const View gradient;

 private:
  Targets targets_;
};

/// The derivative of a copy of the first argument.
inline void passGradientOn(Pullback& back) {
  back.passOn();
}

}  // namespace cfopt::forms
