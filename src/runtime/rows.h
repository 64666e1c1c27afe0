// Values that exist for some of the samples only. A branch or loop narrows the set of rows, and a value is gathered
// only when an operator needs it, straight from where it was made.
#pragma once

#include "specialise/specialise.h"

namespace cfopt {

class RowSet;
using Rows = std::shared_ptr<const RowSet>;

/// Some of the rows of another set, in rising order.
class RowSet {
 public:
  /// The whole batch.
  RowSet(int64_t count, c10::Device device) : count_(count), device_(device) {}
  RowSet(Rows parent, at::Tensor positions);

  int64_t count() const { return count_; }
  /// Of its positions, and of the Python numbers that differ by row.
  c10::Device device() const { return device_; }
  /// Where these rows are in a set that they were taken from.
  at::Tensor positionsIn(const RowSet& ancestor) const;
  /// The number in the whole batch of the sample in `row`.
  int64_t sampleAt(int64_t row) const;
  bool isInside(const RowSet& ancestor) const;

 private:
  Rows parent_;
  at::Tensor positions_;
  int64_t count_;
  c10::Device device_;
};

/// The rows where `mask` holds: `rows` itself if that is all of them, and null if none.
Rows rowsWhere(const Rows& rows, const at::Tensor& mask);

/// A boxed leaf with one tensor or number for each of some rows.
class Spread {
 public:
  struct Part {
    Rows rows;
    IValue value;  // Shared, or spread over those rows or more.
  };

  Spread(Rows rows, Batched values);
  /// The parts are put together on first use, so that nested merges scatter once.
  Spread(Rows rows, std::vector<Part> parts);

  const Rows& rows() const { return rows_; }
  bool isNumber() const { return values_.isNumber; }

  /// For `wanted`, which is inside rows(). The latest gathered copy serves again.
  Batched at(const Rows& wanted);

  /// Puts the parts together now.
  void settle();

  /// What `at` would give, but for the values and the number of rows.
  Batched modelAt(const Rows& wanted) const;
  /// The sizes and options of one row, on a tensor that has any number of them.
  at::Tensor model() const;

 private:
  at::Tensor newRows(int64_t count) const;
  void scatterInto(const at::Tensor& target, const RowSet& targetRows) const;

  Rows rows_;
  Batched values_;
  std::vector<Part> parts_;
  Rows gatheredRows_;
  at::Tensor gathered_;
};

/// One value for `rows`, from what each of some disjoint subsets has. Throws Refusal if the values differ in form.
IValue mergeParts(const Rows& rows, std::vector<Spread::Part> parts);

}  // namespace cfopt
