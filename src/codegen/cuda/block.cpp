#include "codegen/cuda/block.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

namespace cfopt::codegen {
namespace {

constexpr unsigned kBlockSpace = 3;

}  // namespace

BlockEmitter::BlockEmitter(IrBuilder& ir, int threads) : ir_(ir), threads_(threads) {
  const auto widened = [&](llvm::Value* number) { return ir.CreateZExt(number, ir.getInt64Ty()); };
  thread_ = ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, {});
  block_ = widened(ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {}));
  blocks_ = widened(ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_nctaid_x, {}));
  threadInGrid_ = ir.CreateAdd(ir.CreateMul(block_, ir.getInt64(threads)), widened(thread_));
  threadsInGrid_ = ir.CreateMul(blocks_, ir.getInt64(threads));
}

llvm::Value* BlockEmitter::array(llvm::Type* element, int64_t size) {
  auto* type = llvm::ArrayType::get(element, std::max<int64_t>(size, 1));
  auto* memory = new llvm::GlobalVariable(*ir_.GetInsertBlock()->getModule(), type, false,
                                          llvm::GlobalValue::InternalLinkage, llvm::UndefValue::get(type), "shared",
                                          nullptr, llvm::GlobalValue::NotThreadLocal, kBlockSpace);
  // Left open, LLVM counts on more alignment than the PTX asks for.
  memory->setAlignment(llvm::Align(size > 1 ? 16 : sizeof(int64_t)));
  return memory;
}

void BlockEmitter::barrier() {
  ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {ir_.getInt32(0)});
}

void BlockEmitter::inFirstThread(const std::function<void()>& body) {
  emitIf(ir_, ir_.CreateIsNull(thread_), "first", body);
}

Bundle BlockEmitter::deal(int64_t count, Bundle state, const std::function<Bundle(llvm::Value*, const Bundle&)>& trip) {
  state.push_back({ir_.getInt32(0)});
  state = emitDoWhile(ir_, "dealt", state, [&](Bundle& next) {
    llvm::Value *first = next.back()[0], *number = ir_.CreateNUWAdd(first, thread_);
    const Bundle before(next.begin(), next.end() - 1);
    const bool isEven = count > 0 && count % threads_ == 0;
    llvm::Value* exists = isEven ? ir_.getTrue() : ir_.CreateICmpULT(number, ir_.getInt32(count));
    next = emitIfElse(ir_, exists, "own", [&] { return trip(number, before); }, [&] { return Bundle(before); });
    next.push_back({ir_.CreateNUWAdd(first, ir_.getInt32(threads_))});
    return ir_.CreateICmpULT(next.back()[0], ir_.getInt32(count));
  });
  state.pop_back();
  return state;
}

void BlockEmitter::deal(int64_t count, const std::function<void(llvm::Value*)>& trip) {
  deal(count, {}, [&](llvm::Value* number, const Bundle&) {
    trip(number);
    return Bundle();
  });
}

llvm::Value* BlockEmitter::join(const Term& term, llvm::Value* first, int count, int step) {
  const kernel::Storage storage = storageOf(term.type);
  llvm::Type* element = elementType(ir_.getContext(), storage);
  if (count == 1) return fromStorage(ir_, storage, ir_.CreateLoad(element, first));
  llvm::Value* low = join(term, first, count / 2, step);
  llvm::Value* high = join(term, ir_.CreateConstGEP1_32(element, first, count / 2 * step), count / 2, step);
  return emitArithmetic(ir_, term.op, {low, high}, term.type);
}

// Each stage is read before the barrier that the next reduction passes on its way to writing it.
std::vector<llvm::Value*> BlockEmitter::reduce(llvm::ArrayRef<Term> terms) {
  const int joiners = threads_ <= 64 ? 8 : 16;
  std::vector<llvm::Value*> totals;
  for (; !terms.empty(); terms = terms.drop_front(std::min(terms.size(), kMostTermsAtOnce))) {
    const llvm::ArrayRef<Term> some = terms.take_front(kMostTermsAtOnce);
    while (stages_.size() < some.size()) {
      llvm::Value* first = array(ir_.getInt64Ty(), threads_);
      stages_.emplace_back(first, array(ir_.getInt64Ty(), joiners));
    }
    const auto ownPlace = [&](const Term& term, llvm::Value* stage) {
      return ir_.CreateGEP(elementType(ir_.getContext(), storageOf(term.type)), stage, thread_);
    };
    const auto store = [&](const Term& term, llvm::Value* value, llvm::Value* stage) {
      llvm::Value* place = ownPlace(term, stage);
      ir_.CreateStore(toStorage(ir_, storageOf(term.type), value), place);
    };
    for (const auto& [term, stage] : llvm::zip(some, stages_)) store(term, term.value, stage.first);
    barrier();
    emitIf(ir_, ir_.CreateICmpULT(thread_, ir_.getInt32(joiners)), "join", [&] {
      for (const auto& [term, stage] : llvm::zip(some, stages_))
        store(term, join(term, ownPlace(term, stage.first), threads_ / joiners, joiners), stage.second);
    });
    barrier();
    for (const auto& [term, stage] : llvm::zip(some, stages_)) totals.push_back(join(term, stage.second, joiners, 1));
  }
  return totals;
}

}  // namespace cfopt::codegen
