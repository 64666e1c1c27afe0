// The values of a program whose sizes follow the data. Each is a tuple of a type of its own, so that what merges,
// carries or delivers the leaves of a tree needs to know nothing of them.
#pragma once

#include "support/tree.h"

namespace cfopt {

/// A tensor that is held at the bounds of its sizes. operators/bounded/rules.h says what its padding holds.
struct Bounded {
  IValue padded;
  Stack lengths;  // For each dimension: a number, or None where the size is the bound.

  static std::optional<Bounded> in(const IValue& value);
  IValue pack() const;
};

/// `base.narrow(dim, start, length)`, with a start that follows the data.
struct Window {
  IValue base;
  int64_t dim;
  IValue start, length;
  int64_t bound;

  static std::optional<Window> in(const IValue& value);
  IValue pack() const;
};

/// The items of a list whose length follows the data, stacked. It is the one element of that list. With no item yet to
/// tell their type, `stacked` is None.
struct Items {
  IValue stacked;

  static std::optional<Items> inList(const IValue& list);
  IValue pack() const;
};

/// Whether it is a Bounded or a Window.
bool isBoundedTensor(const IValue& value);
/// Whether a tree has one of the three in it.
bool holdsBounded(const IValue& tree);
/// Changes each Bounded, Window and list of Items in a tree.
IValue mapBounded(const IValue& tree, c10::function_ref<IValue(const IValue&)> change);

}  // namespace cfopt
