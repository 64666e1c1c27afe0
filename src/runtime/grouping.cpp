#include "runtime/grouping.h"

#include <numeric>

namespace cfopt {
namespace {

// In instructions for one sample, on one thread.
constexpr double kCostOfSorting = 40;
constexpr double kCostOfMovingTensor = 80;
constexpr double kCostOfMovingElement = 2;

constexpr size_t kSamplesLookedAt = 4096;
constexpr uint32_t kMostClasses = 1024;

double meanIdleTrips(std::span<const uint32_t> trips, size_t lanes) {
  double idle = 0;
  for (size_t first = 0; first + lanes <= trips.size(); first += lanes) {
    const auto group = trips.subspan(first, lanes);
    idle += static_cast<double>(std::ranges::max(group)) * static_cast<double>(lanes) -
            std::reduce(group.begin(), group.end(), 0.0);
  }
  return idle / static_cast<double>(trips.size());
}

}  // namespace

std::optional<at::Tensor> orderByTrips(const at::Tensor& trips, const Pace& pace, const Signature& signature) {
  if (pace.lanes == 1 || trips.numel() <= pace.lanes) return std::nullopt;
  const std::span counts(static_cast<const uint32_t*>(trips.const_data_ptr()), trips.numel());
  double cost = kCostOfSorting;
  for (const std::optional<Layout>& layout : signature.layouts) {
    if (!layout || !layout->isBatched) continue;
    if (!layout->sampleStride) return std::nullopt;  // The kernel could not take a packed copy.
    cost += kCostOfMovingTensor + kCostOfMovingElement * static_cast<double>(layout->extent());
  }
  if (meanIdleTrips(counts.first(std::min(counts.size(), kSamplesLookedAt)), pace.lanes) * pace.tripCost <= cost)
    return std::nullopt;

  // A counting sort, in which long runs share classes.
  const int shift = std::bit_width(std::ranges::max(counts) / kMostClasses);
  std::vector<int64_t> starts(kMostClasses + 1);
  for (const uint32_t count : counts) ++starts[(count >> shift) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  at::Tensor order = at::empty({trips.numel()}, at::kLong);
  auto* samples = order.mutable_data_ptr<int64_t>();
  for (int64_t sample = 0; const uint32_t count : counts) samples[starts[count >> shift]++] = sample++;
  return order;
}

}  // namespace cfopt
