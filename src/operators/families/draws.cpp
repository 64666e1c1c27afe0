// Random operators, written in terms of `cf::next_words`, which gives so many random int32. CountedDraws makes that a
// pure function of the call's key, the sample's number, and how far the sample has drawn.
#include <ATen/TensorOperators.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include "operators/families/families.h"

namespace cfopt::forms {
namespace {

Expr rotateLeft(Expr word, int bits) {
  return (word << bits) | ((word >> (32 - bits)) & ((int64_t{1} << bits) - 1));
}

at::Tensor rotateLeft(const at::Tensor& word, int bits) {
  return word.bitwise_left_shift(bits) | (word.bitwise_right_shift(32 - bits) & ((int64_t{1} << bits) - 1));
}

/// Threefry-2x32-13, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
template <class Word>
std::array<Word, 2> threefry(const Word& key0, const Word& key1, Word first, Word second) {
  constexpr int kRounds = 13, kParity = 0x1BD11BDA;
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  const std::array<Word, 3> keys{key0, key1, key0 ^ key1 ^ kParity};
  first = first + key0;
  second = second + key1;
  for (int round = 1; round <= kRounds; ++round) {
    first = first + second;
    second = rotateLeft(second, kRotations.at((round - 1) % 8)) ^ first;
    if (round % 4 != 0) continue;
    first = first + keys.at(round / 4 % 3);
    second = second + (keys.at((round / 4 + 1) % 3) + round / 4);
  }
  return {first, second};
}

// The counter is the sample and the low half of a block's position. The high half changes the key.
void emitBlocks(Call& call) {
  const View key = call.view("key"), out = call.result();
  const Expr sample = call.view("sample").load(), start = call.view("position").load();
  call.code().forEach({out.sizes[0]}, 2 * kCostly, [&](const Index& block) {
    const Expr position = start + block[0].to(Type::I64);
    const auto words = threefry(key.select(0, 0).load(), key.select(0, 1).load() ^ (position >> 32).to(Type::I32),
                                sample, position.to(Type::I32));
    for (const int word : {0, 1}) out.select(1, word).store(block, words.at(word));
  });
}

void computeBlocks(Stack& stack) {
  at::Tensor key, sample, start;
  int64_t count = 0;
  torch::jit::pop(stack, key, sample, start, count);
  const at::Tensor position = start + at::arange(count, start.device());
  const auto words = threefry<at::Tensor>(key[0], key[1] ^ position.bitwise_right_shift(32).to(at::kInt), sample,
                                          position.to(at::kInt));
  stack.emplace_back(at::stack({words[0], words[1]}, 1));
}

const torch::jit::RegisterOperators drawOperators({
    torch::jit::Operator("cf::random_blocks(Tensor key, Tensor sample, Tensor position, int count) -> Tensor",
                         computeBlocks, c10::AliasAnalysisKind::FROM_SCHEMA),
    torch::jit::Operator(
        "cf::next_words(int count) -> Tensor", [](Stack&) { throw std::logic_error("a draw has not been counted"); },
        c10::AliasAnalysisKind::FROM_SCHEMA),
});

// Those that take a `count` give a vector of so many draws. A function that draws is inlined into the program, so it
// leaves any refusal to one that does not.
constexpr const char* kSharedScripts = R"(
def counted_words(key: Tensor, sample: Tensor, position: Tensor, skipped: int, count: int):
    start = skipped % 2
    blocks = cf.random_blocks(key, sample, position + skipped // 2, (start + count + 1) // 2)
    return blocks.view(-1)[start:start + count]
def words_for(count: int, dtype: int):
    return cf.next_words(2 * count if digits_of(dtype) > 24 else count)
def double_steps(words: Tensor):
    halves = (words & (1 << 26) - 1).to(DOUBLE).view(words.numel() // 2, 2)
    return halves[:, 0] * (1 << 26) + halves[:, 1]
def digits_of(dtype: int):
    if dtype != DOUBLE and dtype != FLOAT and dtype != HALF and dtype != BFLOAT16:
        prim.RaiseException("kernels draw only real floats from this distribution")
    return 53 if dtype == DOUBLE else 24 if dtype == FLOAT else 11 if dtype == HALF else 8
def fractions(count: int, dtype: int):
    # In [0, 1).
    words = words_for(count, dtype)
    return double_steps(words) * 2.0 ** -52 if dtype == DOUBLE else (words & (1 << 24) - 1).to(FLOAT) * 2.0 ** -24
def rounded_below(draws: Tensor, dtype: int, low: float, high: float):
    # Rounding may give the upper end, which ATen turns into the lower.
    rounded = draws.to(dtype)
    return rounded.masked_fill(rounded >= high, low)
def rounded_fractions(count: int, dtype: int):
    draws = fractions(count, dtype)
    return draws if draws.dtype == dtype else rounded_below(draws, dtype, 0.0, 1.0)
def chances(x: Tensor):
    return open_fractions(x.numel(), DOUBLE if x.dtype == DOUBLE else FLOAT).view(x.size())
def open_fractions(count: int, dtype: int):
    # In (0, 1), and finer near 0, where a logarithm makes the tail.
    words = words_for(count, dtype)
    if dtype == DOUBLE:
        return (double_steps(words) + 0.5) * 2.0 ** -52
    return (((words & (1 << 31) - 1).to(FLOAT) + 0.5) * 2.0 ** -31).clamp_max(1 - 2.0 ** -24)
def normals(count: int, dtype: int):
    # By Box and Muller's method.
    pairs = open_fractions(count + count % 2, dtype).view((count + 1) // 2, 2)
    radius, angle = (-2 * pairs[:, 0].log()).sqrt(), 6.283185307179586 * pairs[:, 1]
    return torch.stack([radius * angle.cos(), radius * angle.sin()], 1).view(-1)[:count]
def span_within(dtype: int, low: int, high: int):
    if dtype != INT64:
        bits = (1 if dtype == BOOL else 7 if dtype == INT8 else 8 if dtype == UINT8 else 15 if dtype == INT16 else
                31 if dtype == INT32 else digits_of(dtype))
        lowest = 0 if dtype == BOOL or dtype == UINT8 else -(1 << bits)
        if low < lowest or high > 1 << bits:
            prim.RaiseException("its dtype may not hold its range")
    return high - low
def whole_numbers(count: int, dtype: int, low: int, high: int):
    span = span_within(dtype, low, high)
    if span >= 0 and span <= 1 << 32:
        return (fractions(count, DOUBLE) * span).to(INT64) + low
    halves = cf.next_words(2 * count).to(INT64).view(count, 2)
    wide = (halves[:, 0] << 32) | (halves[:, 1] & (1 << 32) - 1)
    if span > 0:
        return wide.remainder(span) + low
    # The span has wrapped, so this is the remainder without signs.
    return torch.where((wide < 0) & (wide >= span), wide - span, wide) + low
def result_like(like: Tensor, draws: Tensor):
    # With the shape, dtype and strides of `like`, to which autograd gives a gradient of zero.
    never = torch.zeros([], dtype=BOOL, device=like.device)
    return torch.where(never, like, draws.reshape(like.size()).to(like.device, like.dtype))
)";

constexpr const char* kRand = R"(
def draw_rand(size: List[int], dtype: Optional[int], device: Optional[Device]):
    like = torch.zeros(size, dtype=dtype, device=device)
    return result_like(like, rounded_fractions(like.numel(), like.dtype)), True
def draw_rand_like(x: Tensor, dtype: Optional[int], device: Optional[Device], order: Optional[int]):
    like = torch.zeros_like(x, dtype=dtype, device=device, memory_format=order)
    return result_like(like, rounded_fractions(like.numel(), like.dtype)), True
)";

constexpr const char* kRandn = R"(
def draw_randn(size: List[int], dtype: Optional[int], device: Optional[Device]):
    like = torch.zeros(size, dtype=dtype, device=device)
    return result_like(like, normals(like.numel(), like.dtype)), True
def draw_randn_like(x: Tensor, dtype: Optional[int], device: Optional[Device], order: Optional[int]):
    like = torch.zeros_like(x, dtype=dtype, device=device, memory_format=order)
    return result_like(like, normals(like.numel(), like.dtype)), True
)";

constexpr const char* kRandint = R"(
def draw_random(x: Tensor, low: int, high: int):
    return result_like(x, whole_numbers(x.numel(), x.dtype, low, high)), low < high
def draw_random_below(x: Tensor, high: int):
    return draw_random(x, 0, high)
def draw_randint(low: int, high: int, size: List[int], dtype: Optional[int], device: Optional[Device]):
    return draw_random(torch.zeros(size, dtype=dtype, device=device), low, high)
def draw_randint_below(high: int, size: List[int], dtype: Optional[int], device: Optional[Device]):
    return draw_randint(0, high, size, dtype, device)
def draw_randint_like(x: Tensor, low: int, high: int, dtype: Optional[int], device: Optional[Device],
                      order: Optional[int]):
    return draw_random(torch.zeros_like(x, dtype=dtype, device=device, memory_format=order), low, high)
def draw_randint_like_below(x: Tensor, high: int, dtype: Optional[int], device: Optional[Device], order: Optional[int]):
    return draw_randint_like(x, 0, high, dtype, device, order)
)";

constexpr const char* kUniform = R"(
def draw_uniform(x: Tensor, low: float, high: float):
    draws = rounded_below(fractions(x.numel(), x.dtype) * (high - low) + low, x.dtype, low, high)
    most = (1.7976931348623157e308 if x.dtype == DOUBLE else 3.4028234663852886e38 if x.dtype == FLOAT else
            65504.0 if x.dtype == HALF else 3.3895313892515355e38)
    is_valid = -most <= low and low <= high and high <= most and high - low <= most
    return result_like(x, draws), is_valid
)";

constexpr const char* kNormal = R"(
def draw_normal(x: Tensor, mean: float, std: float):
    return result_like(x, normals(x.numel(), x.dtype) * std + mean), std >= 0
def draw_normal_of_size(mean: float, std: float, size: List[int], dtype: Optional[int], device: Optional[Device]):
    return draw_normal(torch.zeros(size, dtype=dtype, device=device), mean, std)
def draw_normal_of_means(mean: Tensor, std: float):
    draws = normals(mean.numel(), mean.dtype).view(mean.size()) * std + mean.detach()
    return result_like(mean, draws).contiguous(), std >= 0
def draw_normal_of_deviations(mean: float, std: Tensor):
    draws = normals(std.numel(), std.dtype).view(std.size()) * std.detach() + mean
    return result_like(std, draws).contiguous(), bool((std >= 0).all())
def draw_normal_of_both(mean: Tensor, std: Tensor):
    like = mean + std.to(mean.dtype)
    draws = normals(like.numel(), like.dtype).view(like.size()) * std.detach() + mean.detach()
    return result_like(like, draws).contiguous(), bool((std >= 0).all())
)";

constexpr const char* kLogNormal = R"(
def draw_log_normal(x: Tensor, mean: float, std: float):
    return result_like(x, (normals(x.numel(), x.dtype) * std + mean).exp()), std > 0
)";

constexpr const char* kExponential = R"(
def draw_exponential(x: Tensor, rate: float):
    return result_like(x, -open_fractions(x.numel(), x.dtype).log() / rate), rate > 0
)";

constexpr const char* kCauchy = R"(
def draw_cauchy(x: Tensor, median: float, sigma: float):
    angles = 3.141592653589793 * (open_fractions(x.numel(), DOUBLE) - 0.5)
    return result_like(x, angles.tan() * sigma + median), sigma > 0 and x.is_floating_point()
)";

constexpr const char* kGeometric = R"(
def draw_geometric(x: Tensor, p: float):
    logarithms = open_fractions(x.numel(), DOUBLE).log()
    trials = (logarithms / torch.full_like(logarithms, -p).log1p()).ceil()
    return result_like(x, trials), 0 < p and p < 1 and x.dtype != BOOL
)";

constexpr const char* kBernoulli = R"(
def successes(x: Tensor, p: Tensor):
    draws = open_fractions(x.numel(), p.dtype).view(x.size()) < p
    return result_like(x, result_like(p.expand_as(x), draws)).contiguous()
def draw_bernoulli(x: Tensor, p: Tensor):
    return successes(x, p), bool(((p >= 0) & (p <= 1)).all())
def draw_bernoulli_of_itself(p: Tensor):
    return successes(p, p), bool(((p >= 0) & (p <= 1)).all())
def draw_bernoulli_of_number(x: Tensor, p: float):
    return result_like(x, chances(x) < p).contiguous(), 0 <= p and p <= 1
)";

constexpr const char* kMultinomial = R"(
def running_weights(weights: Tensor, count: int, replaces: bool):
    if count < 1 or (count > 1 and not replaces):
        prim.RaiseException("without replacement, kernels draw just one category")
    if not weights.is_floating_point() or weights.dim() < 1 or weights.dim() > 2 or weights.size(-1) == 0:
        prim.RaiseException("these are no probabilities")
    plain = weights.detach()
    # The sum must not overflow.
    return (plain / plain.amax(-1, keepdim=True) if plain.dtype == DOUBLE else plain.to(DOUBLE)).cumsum(-1)
def draw_multinomial(weights: Tensor, count: int, replaces: bool):
    sums = running_weights(weights, count, replaces).unsqueeze(-2)
    totals = sums[..., -1:]
    targets = fractions(totals.numel() * count, DOUBLE).view(weights.size()[:-1] + [count, 1]) * totals
    is_valid = ((weights >= 0) & weights.isfinite()).all() & (totals > 0).all()
    return ((sums <= targets) & (sums < totals)).sum(-1), bool(is_valid)
)";

constexpr const char* kDropout = R"(
def dtype_to_drop(x: Tensor):
    if not x.is_floating_point():
        prim.RaiseException("kernels only drop floats")
    return x.dtype
def dropped(x: Tensor, like: Tensor, p: float):
    dtype = dtype_to_drop(x)
    return x * 0 if p == 1 else x * ((chances(like) < 1 - p).to(dtype) / (1 - p))
def draw_dropout_(x: Tensor, p: float, trains: bool):
    if trains and 0 < p and p <= 1:
        x.copy_(dropped(x, x, p))
    return x, 0 <= p and p <= 1
def draw_dropout(x: Tensor, p: float, trains: bool):
    return dropped(x, x, p) if trains and p != 0 else x, 0 <= p and p <= 1
)";

constexpr const char* kNativeDropout = R"(
def draw_native_dropout(x: Tensor, p: float, trains: Optional[bool]):
    is_valid = x.is_floating_point() and 0 <= p and p <= 1
    if trains is not None and not trains:
        return x.clone(), torch.ones_like(x, dtype=BOOL), True
    kept = result_like(torch.zeros_like(x, dtype=BOOL), chances(x) < 1 - p)
    return x * kept * (0.0 if p == 1 else 1 / (1 - p)), kept, is_valid
)";

constexpr const char* kFeatureDropout = R"(
def one_for_each_feature(x: Tensor):
    if x.dim() < 2:
        prim.RaiseException("its operand has no features")
    return x.new_zeros(x.size()[:2] + [1] * (x.dim() - 2))
def draw_feature_dropout_(x: Tensor, p: float, trains: bool):
    if trains and 0 < p and p <= 1:
        x.copy_(dropped(x, one_for_each_feature(x), p))
    return x, 0 <= p and p <= 1
def draw_feature_dropout(x: Tensor, p: float, trains: bool):
    return dropped(x, one_for_each_feature(x), p) if trains and p != 0 else x, 0 <= p and p <= 1
)";

}  // namespace

Rows drawRows() {
  return {
      {.names = "cf::random_blocks", .traits = kNoGradient | kSlow, .kernel = emitBlocks, .draw = kSharedScripts},
      {.names = "rand rand_like", .traits = kNoGradient, .draw = kRand},
      {.names = "randn randn_like", .traits = kNoGradient, .draw = kRandn},
      {.names = "randint randint_like random", .draw = kRandint},
      {.names = "uniform", .draw = kUniform},
      {.names = "normal", .guard = {Guard::Probability, "std"}, .draw = kNormal},
      {.names = "log_normal", .draw = kLogNormal},
      {.names = "exponential", .draw = kExponential},
      {.names = "cauchy", .draw = kCauchy},
      {.names = "geometric", .draw = kGeometric},
      {.names = "bernoulli", .guard = {Guard::Probability, "self p"}, .draw = kBernoulli},
      {.names = "multinomial", .guard = {Guard::Probability, "self"}, .draw = kMultinomial},
      {.names = "poisson", .guard = {Guard::Probability, "self"}},
      {.names = "native_dropout", .draw = kNativeDropout},
      // Outside training these give their operand.
      {.names = "dropout", .traits = kMaybeView | kViews, .kernel = emitView, .draw = kDropout},
      {.names = "feature_dropout", .traits = kMaybeView, .draw = kFeatureDropout},
      {.names = "alpha_dropout feature_alpha_dropout", .traits = kMaybeView},
  };
}

}  // namespace cfopt::forms
