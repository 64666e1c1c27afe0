// Views and writes. But for PyTorch, which takes them as they are, each view becomes one operator with one result that
// is surely a view, and each write becomes an operator that computes the new elements, and a copy_.
#include "operators/operators.h"
#include "specialise/evaluator.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

constexpr int64_t kMaxListedElements = 1024;

/// Whether a number that follows the data says where the view lies in its base.
bool isMoving(const Node* view) {
  return has(view, kTakesNumbers) && !std::ranges::all_of(view->inputs().slice(1), isConstant);
}

bool haveOneGeometry(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.strides() == b.strides() && a.storage_offset() == b.storage_offset();
}

/// Where each element lies in the storage.
at::Tensor offsetsOf(const at::Tensor& standIn) {
  const auto size = static_cast<int64_t>(standIn.storage().nbytes() / standIn.element_size());
  return at::arange(size).as_strided(standIn.sizes(), standIn.strides(), standIn.storage_offset()).flatten();
}

/// The same for all that the view may cover, wherever the data moves it.
at::Tensor reachOf(const Variable& tensor) {
  const Variable* bound = &tensor;
  for (const Variable* view = bound; !view->base.isNone(); view = tensorIn(view->base)) {
    if (isMoving(view->value->node())) bound = tensorIn(view->base);
  }
  return offsetsOf(bound->model.toTensor());
}

/// Whether two views of one tensor differ at most in which rows they select, and so are one or else lie apart.
bool differOnlyInRows(const Variable& a, const Variable& b) {
  if (a.value == b.value || a.base.isNone() || b.base.isNone()) return a.value == b.value;
  const Node* first = a.value->node();
  const Node* second = b.value->node();
  const size_t count = first->kind() == aten::select ? 1 : first->inputs().size() - 1;
  return first->kind() == second->kind() && first->kind() != prim::ListUnpack &&
         first->inputs().size() == second->inputs().size() &&
         first->inputs().slice(1, count) == second->inputs().slice(1, count) &&
         differOnlyInRows(*tensorIn(a.base), *tensorIn(b.base));
}

/// ATen reads an operand while it writes the target, whereas a typed graph reads it first.
void requireNoOverlap(const Node* node, const Variable& target, const IValue& leaf) {
  const Variable* operand = tensorIn(leaf);
  if (operand == nullptr || !operand->model.toTensor().is_alias_of(target.model.toTensor())) return;
  if (has(node, kElementwise) && (target.model.toTensor().numel() == 1 || differOnlyInRows(target, *operand))) return;
  if (at::isin(reachOf(target), reachOf(*operand)).any().item<bool>())
    throw Refusal("the tensor that it writes overlaps another operand; clone that operand", nullptr,
                  Refusal::Cure::Unrolling);
}

/// Adds `factor` times `number` to a sum of the values that are not known. The null key has its constant.
void addTerms(std::map<const Value*, int64_t>& sum, const Value* number, int64_t factor,
              const std::unordered_map<const Value*, IValue>& values) {
  const auto small = [&](const Value* value) -> std::optional<int64_t> {
    const IValue& known = values.at(value);
    return known.isInt() && std::abs(static_cast<double>(known.toInt()) * static_cast<double>(factor)) < 0x1p40
               ? std::optional(known.toInt())
               : std::nullopt;
  };
  const Node* node = number->node();
  const bool isOnInts = node->inputs().size() == 2 && std::ranges::all_of(node->inputs(), [](const Value* input) {
                          return input->type()->kind() == c10::TypeKind::IntType;
                        });
  if (const auto constant = small(number)) {
    sum[nullptr] += factor * *constant;
  } else if (isOnInts && (node->kind() == aten::add || node->kind() == aten::sub)) {
    addTerms(sum, node->input(0), factor, values);
    addTerms(sum, node->input(1), node->kind() == aten::add ? factor : -factor, values);
  } else if (isOnInts && node->kind() == aten::mul && (small(node->input(0)) || small(node->input(1)))) {
    const size_t scale = small(node->input(0)) ? 0 : 1;
    addTerms(sum, node->input(1 - scale), factor * *small(node->input(scale)), values);
  } else {
    sum[number] += factor;
  }
}

}  // namespace

Symbol pureFormOf(Symbol inPlace) {
  const std::string name(pureName(inPlace));
  return inPlace == aten::copy_ ? aten::fill : Symbol::aten(name.starts_with("__i") ? "__" + name.substr(3) : name);
}

IValue Evaluator::applyView(Node* node, const Stack& inputs, const at::Tensor& model) {
  const Variable& self = *tensorIn(inputs[0]);
  const at::Tensor& source = self.model.toTensor();
  const bool isView = model.is_alias_of(source);
  if (isView && model.dtype() != source.dtype()) throw Refusal("it views a tensor as another dtype");
  if (!operatorOf(node).fitsKernels()) throw Refusal("what it gives depends on where the elements lie");
  const Value* format = argumentNamed(node, "memory_format");
  const bool isUncertain =
      self.hasUncertainStrides && (has(node, kReshapes) || (format != nullptr && !format->mustBeNone()));
  const IValue result = declareResult(node->output(), model, inputs);
  Variable variable = *tensorIn(result);
  const bool converts = model.dtype() != source.dtype() || variable.device != self.device;
  if (!has(node, kMaybeView | kReshapes)) {
    const bool saysMore = isMoving(node) || has(node, kNoGradient) || node->hasAttribute(cf::reuses);
    return haveOneGeometry(model, source) && !saysMore ? inputs[0] : result;
  }
  if (isUncertain && !has(node, kMaybeView) &&
      std::ranges::count_if(source.sizes(), [](int64_t size) { return size > 1; }) > 1)
    throw Refusal("whether it is allowed depends on strides that differ from path to path; use reshape");
  const bool mayBeEither = isUncertain && has(node, kMaybeView) && !converts;
  node->destroy();
  if (isView && !converts && !mayBeEither) {
    if (haveOneGeometry(model, source)) return inputs[0];
    return Residue::declare(residue_.match(aten::view, {inputs[0], model.sizes()})->output(), variable);
  }
  variable.base = IValue();
  if (isView) variable.model = at::empty_like(model);
  IValue operand = inputs[0];
  if (mayBeEither || model.sizes() != source.sizes())
    operand = Residue::declare(residue_.match(aten::reshape, {operand, model.sizes()})->output(), variable);
  if (mayBeEither) return operand;
  Node* copy = converts ? residue_.match(aten::_to_copy, {operand},
                                         {{"dtype", IValue(model.scalar_type())}, {"device", IValue(variable.device)}})
                        : residue_.match(aten::clone, {operand});
  return Residue::declare(copy->output(), variable);
}

IValue Evaluator::applySplit(Node* node, const Stack& inputs, const IValue& models) {
  const int64_t dim = inputs[*node->schema().argumentIndexWithName("dim")].toInt();
  const bool givesRows = node->kind() == aten::unbind;
  Stack pieces;
  if (isFor(Reader::PyTorch)) {
    pieces = childrenOf(declareResult(node->output(), models, inputs));
  } else {
    node->destroy();
    for (int64_t start = 0; const IValue& model : models.toListRef()) {
      const int64_t length = givesRows ? 1 : model.toTensor().size(dim);
      pieces.push_back(givesRows ? call(aten::select, {inputs[0], dim, start})
                                 : call(aten::narrow, {inputs[0], dim, start, length}));
      start += length;
    }
  }
  for (int64_t i = 0; givesRows && i < std::ssize(pieces); ++i) unbox<Variable>(pieces[i])->row = {dim, i};
  return withChildren(models, std::move(pieces));
}

/// `x[i : i + n]` has one shape for as long as it stays inside x. A sample whose slice does not is run another way.
IValue Evaluator::evaluateMovingSlice(const Node* node, const Stack& inputs) {
  const bool hasBounds = modelOf(inputs[2]).isInt() && modelOf(inputs[3]).isInt() && inputs[1].isInt();
  if (!hasBounds || isFor(Reader::PyTorch) || inputs[4] != IValue(1)) refuseUnknownNumber("the length of the slice");
  std::map<const Value*, int64_t> terms;
  addTerms(terms, node->input(3), 1, values_);
  addTerms(terms, node->input(2), -1, values_);
  const int64_t length = std::exchange(terms[nullptr], 0);
  const at::Tensor self = modelOf(inputs[0]).toTensor();
  if (std::ranges::any_of(terms, [](const auto& term) { return term.second != 0; }) || length < 1 ||
      length > self.size(inputs[1].toInt()))
    refuseUnknownNumber("the length of the slice");
  Node* slice = keep(node, inputs);
  return declareResult(slice->output(), self.narrow(inputs[1].toInt(), 0, length), detachOperands(slice, inputs));
}

IValue Evaluator::listOfElements(const IValue& tensor, const IValue& model) {
  if (!model.isList()) return readAs(model, tensor);
  if (modelOf(tensor).toTensor().numel() > kMaxListedElements) throw Refusal("its operand is large enough for ATen");
  Stack elements = childrenOf(model);
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    elements[i] = listOfElements(call(aten::select, {tensor, 0, i}), elements[i]);
  const IValue list = withChildren(model, std::move(elements));
  lists_.noteCreated(list);
  return list;
}

void Evaluator::applyWrite(Node* node, const Stack& inputs) {
  const Variable& target = *tensorIn(inputs[0]);
  if (node->outputs().size() != 1) throw Refusal("it both writes and gives other results");
  node->output()->setType(target.value->type());
  if (isFor(Reader::PyTorch)) return;
  for (const IValue& input : inputs | std::views::drop(1))
    forEachLeaf(input, [&](const IValue& leaf) { requireNoOverlap(node, target, leaf); });
  if (overlapsItself(target.model.toTensor())) throw Refusal("it writes to a tensor whose elements share memory");
  if (node->kind() == aten::copy_ && tensorIn(inputs[1]) != nullptr) return;

  const Symbol inPlace = node->kind();
  const Symbol pure = pureFormOf(inPlace);
  Node* computing = residue_.append(pure, node->inputs(), 1);
  node->destroy();
  const IValue elements = apply(computing, inputs)[0];
  if (elements.isSameIdentity(inputs[0])) return;
  // Unless it was decomposed, or gives another dtype.
  computing = tensorIn(elements)->value->node();
  if (computing->kind() == pure && computing->input(0) == target.value && haveOneType(elements, inputs[0]))
    computing->s_(cf::reuses, inPlace.toQualString());
  residue_.match(aten::copy_, {inputs[0], elements})->output()->setType(target.value->type());
}

}  // namespace cfopt
