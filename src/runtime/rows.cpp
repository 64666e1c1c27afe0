#include "runtime/rows.h"

#include "runtime/batch.h"

namespace cfopt {
namespace {

at::Tensor rowsLike(const IValue& leaf) {
  const Spread* spread = unbox<Spread>(leaf);
  return spread != nullptr ? spread->model() : repeated(leaf, 1).samples;
}

bool holdsNumbers(const IValue& leaf) {
  const Spread* spread = unbox<Spread>(leaf);
  return spread != nullptr ? spread->isNumber() : isNumber(leaf);
}

bool canSpread(const IValue& leaf) {
  return leaf.isTensor() || isNumber(leaf) || isBoxed<Spread>(leaf);
}

bool haveSameType(const IValue& a, const IValue& b) {
  if (!canSpread(a) || !canSpread(b) || holdsNumbers(a) != holdsNumbers(b)) return false;
  const at::Tensor first = rowsLike(a);
  const at::Tensor second = rowsLike(b);
  return first.sizes().slice(1) == second.sizes().slice(1) && first.dtype() == second.dtype() &&
         (holdsNumbers(a) || first.device() == second.device());
}

}  // namespace

RowSet::RowSet(Rows parent, at::Tensor positions)
    : parent_(std::move(parent)),
      positions_(std::move(positions)),
      count_(positions_.size(0)),
      device_(parent_->device_) {}

at::Tensor RowSet::positionsIn(const RowSet& ancestor) const {
  TORCH_INTERNAL_ASSERT(parent_ != nullptr);
  return parent_.get() == &ancestor ? positions_ : parent_->positionsIn(ancestor).index_select(0, positions_);
}

int64_t RowSet::sampleAt(int64_t row) const {
  return parent_ ? parent_->sampleAt(positions_[row].item<int64_t>()) : row;
}

bool RowSet::isInside(const RowSet& ancestor) const {
  return this == &ancestor || (parent_ && parent_->isInside(ancestor));
}

Rows rowsWhere(const Rows& rows, const at::Tensor& mask) {
  const at::Tensor positions = mask.nonzero().squeeze(1);
  if (positions.size(0) == 0) return nullptr;
  return positions.size(0) == rows->count() ? rows : std::make_shared<RowSet>(rows, positions);
}

Spread::Spread(Rows rows, Batched values) : rows_(std::move(rows)), values_(std::move(values)) {
  if (isNumber()) values_.samples = values_.samples.to(rows_->device());
}

Spread::Spread(Rows rows, std::vector<Part> parts)
    : rows_(std::move(rows)), values_{.isNumber = holdsNumbers(parts[0].value)}, parts_(std::move(parts)) {}

at::Tensor Spread::model() const {
  return parts_.empty() ? values_.samples : rowsLike(parts_[0].value);
}

void Spread::scatterInto(const at::Tensor& target, const RowSet& targetRows) const {
  for (const auto& [rows, value] : parts_) {
    Spread* spread = unbox<Spread>(value);
    if (spread != nullptr && spread->rows_ == rows && !spread->parts_.empty()) {
      spread->scatterInto(target, targetRows);
      continue;
    }
    const at::Tensor source =
        (spread != nullptr ? spread->at(rows) : repeated(value, rows->count(), rows->device())).samples;
    rows.get() == &targetRows ? target.copy_(source)
                              : target.index_copy_(0, rows->positionsIn(targetRows).to(target.device()), source);
  }
}

at::Tensor Spread::newRows(int64_t count) const {
  at::DimVector sizes(model().sizes());
  sizes[0] = count;
  return at::empty(sizes, model().options().device(isNumber() ? rows_->device() : model().device()));
}

Batched Spread::modelAt(const Rows& wanted) const {
  return wanted == rows_ && parts_.empty() ? values_ : Batched{newRows(0), isNumber()};
}

void Spread::settle() {
  if (parts_.empty()) return;
  const at::Tensor whole = newRows(rows_->count());
  scatterInto(whole, *rows_);
  values_.samples = whole;
  parts_.clear();
}

Batched Spread::at(const Rows& wanted) {
  settle();
  if (wanted == rows_) return values_;
  if (wanted == gatheredRows_) return {gathered_, isNumber()};
  gathered_ = values_.samples.index_select(0, wanted->positionsIn(*rows_).to(values_.samples.device()));
  gatheredRows_ = wanted;
  return {gathered_, isNumber()};
}

IValue mergeParts(const Rows& rows, std::vector<Spread::Part> parts) {
  std::erase_if(parts, [](const Spread::Part& part) { return isBoxed<Absent>(part.value); });
  if (parts.empty()) return box(Absent());
  IValue first = parts[0].value;
  const auto allParts = [&](bool (*relation)(const IValue&, const IValue&)) {
    return std::ranges::all_of(parts, [&](const Spread::Part& part) { return relation(first, part.value); });
  };
  const auto isNarrower = [&](const IValue& leaf) {
    const Spread* spread = unbox<Spread>(leaf);
    return spread != nullptr && !rows->isInside(*spread->rows());
  };
  if (allParts(isSameLeaf) && !anyLeaf(first, isNarrower)) return first;
  if (allParts(haveSameType)) return box(Spread(rows, std::move(parts)));
  if (!allParts(haveSameForm)) throw Refusal("its paths give values that differ in shape, dtype or length");

  Stack children = childrenOf(first);
  for (size_t i = 0; i < children.size(); ++i) {
    children[i] = mergeParts(rows, c10::fmap(parts, [&](const Spread::Part& part) {
                               return Spread::Part{part.rows, childrenOf(part.value)[i]};
                             }));
  }
  return withChildren(first, std::move(children));
}

}  // namespace cfopt
