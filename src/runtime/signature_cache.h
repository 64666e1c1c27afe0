// What is made of a graph for each signature that it has been called with.
#pragma once

#include "runtime/process.h"
#include "translate/translate.h"

namespace cfopt {

/// `Product` is constructed from (graph, arguments, settings), and may throw Refusal.
template <class Product>
class SignatureCache {
 public:
  struct Entry {
    SignaturePattern pattern;
    std::optional<Product> product;
    std::optional<Refusal> refusal;  // Why there is none.
  };

  SignatureCache(GraphPtr graph, translate::Settings settings)
      : graph_(std::move(graph)), settings_(std::move(settings)) {}

  /// `signature` is that of `arguments`.
  std::shared_ptr<const Entry> find(c10::ArrayRef<IValue> arguments, const Signature& signature) const {
    // A number that has changed once is likely to change again, so the next product reads it at run time if it can.
    std::vector<bool> variableNumbers;
    {
      const auto lock = lockCaches();
      const auto found =
          std::ranges::find_if(entries_, [&](const auto& entry) { return entry->pattern.matches(signature); });
      if (found != entries_.end()) {
        std::rotate(entries_.begin(), found, found + 1);
        return entries_.front();
      }
      for (const auto& entry : entries_) {
        std::vector<bool> differences(signature.leaves.size());
        if (!entry->pattern.matches(signature, &differences)) continue;
        variableNumbers = std::move(differences);
        break;
      }
    }
    auto entry = make(arguments, signature, variableNumbers);
    if (entry->refusal && !variableNumbers.empty()) {
      auto exact = make(arguments, signature, {});
      if (!exact->refusal || entry->refusal->cure == Refusal::Cure::Unrolling) entry = std::move(exact);
    }
    const auto lock = lockCaches();
    if (entries_.size() == kMaxEntries) entries_.pop_back();
    entries_.insert(entries_.begin(), entry);
    return entry;
  }

 private:
  static constexpr size_t kMaxEntries = 64;

  std::shared_ptr<const Entry> make(c10::ArrayRef<IValue> arguments, const Signature& signature,
                                    const std::vector<bool>& variableNumbers) const {
    auto entry = std::make_shared<Entry>(SignaturePattern(signature, variableNumbers));
    translate::Settings settings = settings_;
    settings.variableNumbers = variableNumbers;
    try {
      entry->product.emplace(*graph_, arguments, settings);
    } catch (const Refusal& refusal) {
      entry->refusal = refusal;
    }
    return entry;
  }

  GraphPtr graph_;
  translate::Settings settings_;
  mutable std::vector<std::shared_ptr<const Entry>> entries_;  // The latest to be used comes first.
};

}  // namespace cfopt
