#include <algorithm>

#include "kernel/analysis/uniformity.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

// A gather costs about as much as a dozen compares and selects. A Private buffer also saves its memory.
constexpr int64_t kMostChoicesInTable = 10;
constexpr int64_t kMostChoicesInPrivate = 16;

class SelectIndexer : public Rewriter {
 public:
  explicit SelectIndexer(const Kernel& source) : Rewriter(source), facts_(source) {}

 private:
  void rewrite(const Instruction& access) override {
    if (!isAccess(access) || !facts_.uniformity.varies(access.operands[0])) return copy(access);
    const int number = bufferOf(access);
    const Buffer& buffer = source_.buffers[number];
    const bool isPrivate = buffer.role == Buffer::Role::Private;
    const Range range = facts_.ranges.of(access.operands[0]);
    const int64_t first = std::max<int64_t>(range.low, 0), last = std::min(range.high, buffer.size - 1);
    if (first > last || last - first >= (isPrivate ? kMostChoicesInPrivate : kMostChoicesInTable) ||
        (access.op == Op::Store && !isPrivate)) {
      return copy(access);
    }
    const Value offset = build_.cast(Type::I32, mapped(access.operands[0]));
    Value chosen = -1;
    for (int64_t element = first; element <= last; ++element) {
      const Value place = build_.integer(Type::I64, element), content = build_.load(number, place);
      const Value isThis = build_.apply(Op::Eq, offset, build_.integer(Type::I32, element));
      if (access.op == Op::Store) {
        build_.store(number, place, build_.select(isThis, mapped(access.operands[1]), content));
      } else {
        chosen = element == first ? content : build_.select(isThis, content, chosen);
      }
    }
    if (access.op == Op::Load) bind(access.results[0], chosen);
  }

  BatchFacts facts_;
};

}  // namespace

Kernel indexBySelects(const Kernel& kernel) {
  return SelectIndexer(kernel).run();
}

}  // namespace cfopt::kernel
