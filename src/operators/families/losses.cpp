// The losses of torch.nn.functional.
#include "operators/families/families.h"

namespace cfopt::forms {
namespace {

constexpr const char* kMeanSquaredError = R"(
def mse_loss(a: Tensor, b: Tensor, reduction: int):
    return reduced_loss((a - b).square(), reduction)
def reduced_loss(losses: Tensor, reduction: int):
    return losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum())";

constexpr const char* kHuber = R"(
def huber_loss(a: Tensor, b: Tensor, reduction: int, delta: float):
    return reduced_loss(huber(a - b, delta), reduction)
def huber(error: Tensor, delta: float):
    if error.dtype not in [FLOAT, DOUBLE]:
        prim.RaiseException("kernels only have it for float32 and float64")
    is_large = error.abs() >= delta
    small, large = torch.where(is_large, 0, error), torch.where(is_large, error, 0)
    return torch.where(is_large, delta * (large.abs() - 0.5 * delta), 0.5 * small * small))";

constexpr const char* kSmoothAbsolute = R"(
def smooth_l1_loss(a: Tensor, b: Tensor, reduction: int, beta: float):
    if beta == 0.0:
        prim.RaiseException("its beta is 0; use l1_loss")
    return reduced_loss(huber(a - b, beta) / beta, reduction))";

constexpr const char* kCrossEntropyOfLogits = R"(
def binary_cross_entropy_with_logits(x: Tensor, target: Tensor, weight: Optional[Tensor], positive: Optional[Tensor],
                                     reduction: int):
    if x.dtype not in [FLOAT, DOUBLE]:
        prim.RaiseException("kernels only have it for float32 and float64")
    logs = torch.log_sigmoid(x)
    losses = (1 - target) * x - (logs if positive is None else logs * ((positive - 1) * target + 1))
    return reduced_loss(losses if weight is None else losses * weight, reduction))";

constexpr const char* kNegativeLikelihood = R"(
def nll_loss(logs: Tensor, target: Tensor, weight: Optional[Tensor], reduction: int, ignored: int):
    if logs.dtype not in [FLOAT, DOUBLE] or target.dim() + 1 != logs.dim():
        prim.RaiseException("kernels only have it for float32 and float64, with one class for each row")
    classes, counts = min(logs.dim() - 1, 1), target.long() != ignored
    chosen = torch.where(counts, target.long(), 0)
    losses = -logs.gather(classes, chosen.unsqueeze(classes)).squeeze(classes)
    shares = counts.to(logs.dtype) if weight is None else torch.where(counts, weight.detach()[chosen], 0)
    losses = torch.where(counts, losses, 0) * shares
    return losses.sum() / shares.sum() if reduction == 1 else reduced_loss(losses, reduction))";

constexpr const char* kCrossEntropy = R"(
def cross_entropy_loss(x: Tensor, target: Tensor, weight: Optional[Tensor], reduction: int, ignored: int,
                       smoothing: float):
    if smoothing != 0.0 or target.is_floating_point():
        prim.RaiseException("kernels only have it for classes, without smoothing")
    return nll_loss(x.log_softmax(min(x.dim() - 1, 1)), target, weight, reduction, ignored))";

}  // namespace

Rows lossRows() {
  constexpr Guard kClasses{Guard::Index, "target"};
  return {
      {"mse_loss", 0, kMeanSquaredError},
      {"l1_loss", 0,
       "def l1_loss(a: Tensor, b: Tensor, reduction: int): return reduced_loss((a - b).abs(), reduction)"},
      {"huber_loss", 0, kHuber},
      {"smooth_l1_loss", 0, kSmoothAbsolute},
      {"binary_cross_entropy_with_logits", 0, kCrossEntropyOfLogits},
      {"nll_loss nll_loss_nd", 0, kNegativeLikelihood, {}, kClasses},
      {"cross_entropy_loss", 0, kCrossEntropy, {}, kClasses},
      {"nll_loss2d multi_margin_loss", 0, {}, {}, kClasses},
      {"binary_cross_entropy", 0, {}, {}, {Guard::Probability, "self target"}},
  };
}

}  // namespace cfopt::forms
