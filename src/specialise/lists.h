// Python's lists and dicts exist only while a program is specialised, so a change to one must not depend on the data.
// The exception is a list that both sides of an `if` leave with the same length.
#pragma once

#include <unordered_map>

#include "support/tree.h"

namespace cfopt {

class Lists {
 public:
  /// A list that one side of an `if` changed.
  struct Change {
    IValue list;
    Stack elements;
  };
  using Changes = std::vector<Change>;

  void noteCreated(const IValue& container);
  /// From now on a change is refused, since the original program may know the container under another name too.
  void freeze(const IValue& container);
  /// Throws Refusal if the typed graph cannot follow a change made here.
  void prepareChange(const IValue& container);

  /// Enters one side of an `if` on data, or the body of a loop that stays a loop.
  void enter(bool isLoop);
  /// Undoes the changes made since `enter`, and gives them.
  Changes leave();

  bool isFrozen(const IValue& container) const { return !births_.contains(container.internalToPointer()); }

  size_t depth() const { return scopes_.size(); }
  void unwindTo(size_t depth);

  static void assign(const IValue& list, const Stack& elements);

 private:
  struct Birth {
    IValue container;  // Keeps its address from being used again.
    int64_t time;
  };
  struct Scope {
    bool isLoop;
    int64_t time;
    Changes originals;
  };

  std::unordered_map<const void*, Birth> births_;
  std::vector<Scope> scopes_;
  int64_t clock_ = 0;
};

}  // namespace cfopt
