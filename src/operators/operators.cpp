#include "operators/operators.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <ranges>
#include <unordered_map>

namespace cfopt {
namespace {

struct OperatorRow {
  std::string_view names;
  Operator facts;
};

constexpr uint32_t kPredicate = kGivesMask | kNoGradient | kCheap;
constexpr uint32_t kRearranges = kLinear | kKeepsDtype;

// An operator with no row is taken to be costly and nonlinear, and to accept any values in dead lanes.
constexpr OperatorRow kOperatorRows[] = {
    {"Bool Int Float Complex IntImplicit FloatImplicit ComplexImplicit ScalarImplicit item _local_scalar_dense "
     "is_nonzero equal allclose tolist _tensor_to_list _choose_qparams_per_tensor __contains__",
     {kReadsData | kNoGradient}},
    {"dim dtype device layout element_size is_floating_point is_complex is_cuda is_cpu is_meta is_sparse "
     "is_quantized is_nested requires_grad result_type",
     {kIgnoresSizes | kNoGradient}},
    {"nonzero nonzero_numpy argwhere bincount", {kShapeFromData | kNoGradient}},
    {"masked_select _unique _unique2 unique_dim unique_consecutive unique_dim_consecutive repeat_interleave "
     "_pack_padded_sequence _pad_packed_sequence",
     {kShapeFromData}},
    {"arange range upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d "
     "upsample_bicubic2d upsample_trilinear3d",
     {kShapeFromNumbers}},

    {"eq ne lt le gt ge", {kPredicate | kTensorOverload}},
    {"isnan isinf isfinite isposinf isneginf isclose signbit logical_and logical_or logical_xor logical_not",
     {kPredicate}},
    {"any all", {kPredicate | kReducesAll}},
    {"isin _is_any_true _is_all_true", {kGivesMask | kNoGradient}},
    {"__and__ __or__ __xor__ __iand__ __ior__ __ixor__ bitwise_and bitwise_or bitwise_xor __lshift__ __rshift__",
     {kKeepsDtype | kNoGradient | kCheap | kTensorOverload}},
    {"bitwise_not zeros_like ones_like full_like", {kKeepsDtype | kNoGradient | kCheap}},
    {"zeros ones full tensor scalar_tensor NumToTensor new_zeros new_ones new_full", {kNoGradient | kCheap}},
    {"empty_like rand_like randn_like new_empty argsort searchsorted bucketize", {kNoGradient}},
    {"argmax argmin count_nonzero", {kNoGradient | kReducesAll}},
    {"detach data", {kKeepsDtype | kNoGradient | kCheap | kChangesLayout}},

    {"add sub rsub", {kLinear | kCheap | kTensorOverload}},
    {"neg", {kLinear | kCheap}},
    {"where", {kLinear | kCheap | kTensorOverload | kShapeFromData}},
    {"sum", {kLinear | kCheap | kReducesAll}},
    {"mean", {kLinear | kReducesAll}},
    {"clone", {kRearranges | kCheap}},
    {"cat stack flip roll repeat masked_fill copy fill zero select slice narrow view view_as expand expand_as permute "
     "movedim diagonal unbind split chunk",
     {kRearranges}},
    {"squeeze unsqueeze t transpose swapaxes swapdims as_strided resize resize_as set requires_grad",
     {kRearranges | kChangesLayout}},
    {"reshape reshape_as flatten ravel contiguous atleast_1d atleast_2d atleast_3d cpu cuda resolve_conj",
     {kRearranges | kMaybeView}},
    {"to type_as as_tensor", {kLinear | kMaybeView}},
    {"dropout feature_dropout alpha_dropout feature_alpha_dropout", {kMaybeView}},

    {"mul clamp clip clamp_min clamp_max lerp", {kCheap | kTensorOverload}},
    {"abs sign relu sigmoid tanh sin cos atan erf floor ceil round trunc square minimum maximum", {kCheap}},
    {"log log2 log10 log1p sqrt rsqrt reciprocal exp exp2 expm1 sinh cosh tan asin acos acosh atanh atan2 logit",
     {kCheap | kSingular}},
    {"pow", {kSingular | kTensorOverload}},
    {"norm linalg_norm linalg_vector_norm std", {kSingular | kReducesAll}},
    {"max min amax amin prod median var dot", {kReducesAll}},
    {"div true_divide", {kSingular | kTensorOverload, StandIn::Divisor, "other"}},
    {"floor_divide remainder fmod", {kTensorOverload, StandIn::Divisor, "other"}},

    {"matmul mm mv bmm linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d _convolution",
     {kBilinear}},

    {"index", {kRearranges | kShapeFromData, StandIn::Index, "indices"}},
    {"index_select gather take take_along_dim index_put index_add index_copy index_fill scatter_add put",
     {kRearranges, StandIn::Index, "index indices"}},
    {"gather take take_along_dim index_add index_copy put", {kSavesOperands}},
    {"embedding", {kLinear, StandIn::Index, "indices"}},
    {"scatter scatter_reduce index_reduce embedding_bag", {0, StandIn::Index, "index indices"}},
    {"one_hot", {kNoGradient | kShapeFromData, StandIn::Index, "self"}},
    {"nll_loss nll_loss_nd nll_loss2d cross_entropy_loss multi_margin_loss", {0, StandIn::Index, "target"}},
    {"cholesky linalg_cholesky cholesky_inverse inverse linalg_inv linalg_solve linalg_lu_factor linalg_lstsq "
     "linalg_eig linalg_eigvals linalg_eigh linalg_eigvalsh svd linalg_svd linalg_svdvals pinverse linalg_pinv "
     "linalg_matrix_rank linalg_matrix_power matrix_power linalg_cond linalg_matrix_norm",
     {0, StandIn::Matrix, "self A input"}},
    {"multinomial bernoulli poisson binary_cross_entropy", {0, StandIn::Probability, "self p target"}},
    {"normal", {0, StandIn::Probability, "std"}},
};

auto words(std::string_view text) {
  return text | std::views::split(' ') |
         std::views::transform([](auto word) { return std::string_view(word.begin(), word.end()); });
}

std::unordered_map<std::string_view, Operator> indexRows() {
  std::unordered_map<std::string_view, Operator> table;
  for (const OperatorRow& row : kOperatorRows) {
    for (std::string_view name : words(row.names)) {
      Operator& facts = table.try_emplace(name, row.facts).first->second;
      facts.traits |= row.facts.traits;
    }
  }
  return table;
}

bool isNoneOrMissing(const Value* value) {
  return value == nullptr || value->mustBeNone();
}

IsMask isMaskWithin(const Value* tensor, int depth) {
  const Node* node = tensor->node();
  if (isNoneOrMissing(tensor)) return IsMask::No;
  if (node->kind() == prim::Constant && isTensor(tensor)) {
    return node->t(attr::value).scalar_type() == at::kBool ? IsMask::Yes : IsMask::No;
  }
  if (depth == 0) return IsMask::Unknown;
  if (node->kind() == prim::If) {
    return std::max(isMaskWithin(node->blocks()[0]->outputs()[tensor->offset()], depth / 2),
                    isMaskWithin(node->blocks()[1]->outputs()[tensor->offset()], depth / 2));
  }
  if (has(node, kGivesMask)) return IsMask::Yes;
  if (const Value* dtype = argumentNamed(node, "dtype"); !isNoneOrMissing(dtype)) {
    const auto known = torch::jit::constant_as<int64_t>(dtype);
    if (!known) return IsMask::Unknown;
    return static_cast<at::ScalarType>(*known) == at::kBool ? IsMask::Yes : IsMask::No;
  }
  if (has(node, kKeepsDtype | kMaybeView)) return isMaskWithin(node->input(0), depth - 1);
  const bool computes = node->kind().is_aten() && node->kind() != aten::__getitem__ && node->kind() != aten::where;
  return computes ? IsMask::No : IsMask::Unknown;
}

}  // namespace

std::string_view pureName(const Node* node) {
  std::string_view name = node->kind().toUnqualString();
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

const Operator& operatorOf(const Node* node) {
  static const auto table = indexRows();
  static const Operator unlisted;
  if (!node->kind().is_aten() && !node->kind().is_prim()) return unlisted;
  const auto row = table.find(pureName(node));
  return row == table.end() ? unlisted : row->second;
}

Value* argumentNamed(const Node* node, std::string_view name) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  const auto index = schema != nullptr ? schema->argumentIndexWithName(name) : std::nullopt;
  return index && static_cast<size_t>(*index) < node->inputs().size() ? node->input(*index) : nullptr;
}

std::vector<size_t> guardedInputs(const Node* node) {
  std::vector<size_t> inputs;
  const Operator& facts = operatorOf(node);
  const c10::FunctionSchema* schema = facts.standIn == StandIn::None ? nullptr : node->maybeSchema();
  if (schema == nullptr) return inputs;
  for (std::string_view name : words(facts.guardedArguments)) {
    if (const auto index = schema->argumentIndexWithName(name)) inputs.push_back(*index);
  }
  return inputs;
}

bool isRunningStatistic(const Node* node, const Value* operand) {
  return operand == argumentNamed(node, "running_mean") || operand == argumentNamed(node, "running_var");
}

bool readsTensorElements(const Node* node) {
  if (node->inputs().empty() || !(isTensor(node->input(0)) || isTensorList(node->input(0)))) return false;
  const bool comparesLists = has(node, kGivesMask) && isPythonNumber(node->outputs()[0]);
  return has(node, kReadsData) || comparesLists;
}

IsMask isMask(const Value* tensor) {
  constexpr int kMaxDepth = 32;
  return isMaskWithin(tensor, kMaxDepth);
}

std::vector<Value*> sizingOperands(const Node* node, IsMask atLeast) {
  if (!has(node, kShapeFromData)) return {};
  const std::string_view name = pureName(node);
  if (name == "where" && node->inputs().size() > 1) return {};
  if (name == "one_hot" && torch::jit::constant_as<int64_t>(node->input(1)) != -1) return {};
  if (name == "masked_select" || name == "_pack_padded_sequence" || name == "_pad_packed_sequence") {
    return {node->input(1)};
  }
  if (name == "repeat_interleave") {
    Value* repeats = argumentNamed(node, "repeats");
    if (!isTensor(repeats) || !isNoneOrMissing(argumentNamed(node, "output_size"))) return {};
    return {repeats};
  }
  if (!isTensor(node->input(0))) return {};
  if (name != "index") return {node->input(0)};
  std::vector<Value*> masks;
  if (Node* list = node->input(1)->node(); list->kind() == prim::ListConstruct) {
    for (Value* index : list->inputs()) {
      if (isMask(index) >= atLeast) masks.push_back(index);
    }
  }
  return masks;
}

}  // namespace cfopt
