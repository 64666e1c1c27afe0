// Bounds on what cf-opt takes on, each well above real models. Past one, it refuses rather than exhaust the machine.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cfopt::limits {

/// Branches and loops inside one another, after inlining.
inline constexpr size_t kNesting = 400;
/// Nodes in one method, after inlining.
inline constexpr size_t kGraphNodes = 1'000'000;
/// An archive's source text and pickles, unpacked.
inline constexpr uint64_t kCodeBytes = uint64_t{512} << 20;
/// An archive's unpacked size over its size on disk, beyond kCodeBytes. Weights are stored uncompressed.
inline constexpr uint64_t kUnpackedRatio = 20;
/// Elements of a list that is split into separate variables.
inline constexpr size_t kListLength = 64;
/// Tensors that one written name may stand for.
inline constexpr size_t kAliasChoices = 64;

}  // namespace cfopt::limits
