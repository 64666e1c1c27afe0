// Runs PTX, block after block and thread after thread. It finds what a GPU would only show now and then: two threads
// that touch one place with no barrier between them, and threads that wait at different barriers.
#pragma once

#include <functional>

#include "program.h"

namespace cfopt::testing::ptx {

/// With global memory.
struct Traffic {
  int64_t bytes = 0;    // That threads load and store.
  int64_t sectors = 0;  // Of 32 bytes, that the loads and stores of warps touch.
  int64_t atomics = 0;
};

/// Gives the bytes at an address of global memory, or null.
using Locate = std::function<char*(uint64_t address, size_t bytes)>;

/// Throws std::runtime_error for a fault. It adds to `traffic`, if there is one.
void launch(const Program& program, unsigned blocks, unsigned threads, void* const* arguments, const Locate& locate,
            Traffic* traffic = nullptr);

}  // namespace cfopt::testing::ptx
