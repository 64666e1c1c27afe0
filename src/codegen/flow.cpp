#include "codegen/flow.h"

#include <llvm/IR/MDBuilder.h>

namespace cfopt::codegen {
namespace {

constexpr int64_t kMostUnrolledTrips = 4;

llvm::BasicBlock* appendBlock(IrBuilder& ir, const llvm::Twine& name) {
  return llvm::BasicBlock::Create(ir.getContext(), name, ir.GetInsertBlock()->getParent());
}

llvm::MDNode* weightsOf(IrBuilder& ir, Odds odds) {
  llvm::MDBuilder weights(ir.getContext());
  if (odds == Odds::Even) return nullptr;
  return odds == Odds::Likely ? weights.createBranchWeights(31, 1) : weights.createUnlikelyBranchWeights();
}

}  // namespace

llvm::Function* beginFunction(IrBuilder& ir, llvm::Module& module, const llvm::Twine& name, llvm::Type* result,
                              llvm::ArrayRef<llvm::Type*> parameters) {
  auto* type = llvm::FunctionType::get(result, parameters, false);
  llvm::Function* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  ir.SetInsertPoint(llvm::BasicBlock::Create(ir.getContext(), "entry", function));
  return function;
}

Bundle emitIfElse(IrBuilder& ir, llvm::Value* condition, const llvm::Twine& name, const std::function<Bundle()>& ifTrue,
                  const std::function<Bundle()>& ifFalse, Odds odds) {
  if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition)) return known->isOne() ? ifTrue() : ifFalse();
  llvm::BasicBlock* start = ir.GetInsertBlock();
  llvm::BasicBlock* first = appendBlock(ir, name);
  ir.SetInsertPoint(first);
  Bundle results = ifTrue();
  llvm::BasicBlock* firstEnd = ir.GetInsertBlock();
  llvm::BasicBlock* second = appendBlock(ir, name + ".else");
  ir.SetInsertPoint(second);
  const Bundle others = ifFalse();
  llvm::BasicBlock* secondEnd = ir.GetInsertBlock();
  llvm::BasicBlock* end = appendBlock(ir, name + ".end");
  ir.CreateBr(end);
  ir.SetInsertPoint(firstEnd);
  ir.CreateBr(end);
  ir.SetInsertPoint(start);
  ir.CreateCondBr(condition, first, second, weightsOf(ir, odds));

  ir.SetInsertPoint(end);
  for (auto [result, other] : llvm::zip_equal(results, others)) {
    for (auto [part, otherPart] : llvm::zip_equal(result, other)) {
      if (part == otherPart) continue;
      llvm::PHINode* phi = ir.CreatePHI(part->getType(), 2);
      phi->addIncoming(part, firstEnd);
      phi->addIncoming(otherPart, secondEnd);
      part = phi;
    }
  }
  return results;
}

void emitIf(IrBuilder& ir, llvm::Value* condition, const llvm::Twine& name, const std::function<void()>& ifTrue,
            Odds odds) {
  const auto side = [&] {
    ifTrue();
    return Bundle();
  };
  emitIfElse(ir, condition, name, side, [] { return Bundle(); }, odds);
}

Bundle emitDoWhile(IrBuilder& ir, const llvm::Twine& name, Bundle state,
                   const std::function<llvm::Value*(Bundle&)>& trip, Odds odds) {
  llvm::BasicBlock *before = ir.GetInsertBlock(), *header = appendBlock(ir, name);
  ir.CreateBr(header);
  ir.SetInsertPoint(header);
  std::vector<llvm::PHINode*> phis;
  for (Wide& value : state) {
    for (llvm::Value*& part : value) {
      phis.push_back(ir.CreatePHI(part->getType(), 2));
      phis.back()->addIncoming(part, before);
      part = phis.back();
    }
  }
  llvm::Value* again = trip(state);
  auto phi = phis.begin();
  for (const Wide& value : state) {
    for (llvm::Value* part : value) (*phi++)->addIncoming(part, ir.GetInsertBlock());
  }
  llvm::BasicBlock* end = appendBlock(ir, name + ".end");
  ir.CreateCondBr(again, header, end, weightsOf(ir, odds));
  ir.SetInsertPoint(end);
  return state;
}

void emitFor(IrBuilder& ir, int64_t count, const llvm::Twine& name, const std::function<void(llvm::Value*)>& trip) {
  if (count <= kMostUnrolledTrips) {
    for (int64_t index = 0; index < count; ++index) trip(ir.getInt64(index));
    return;
  }
  emitDoWhile(ir, name, {{ir.getInt64(0)}}, [&](Bundle& state) {
    llvm::Value*& index = state[0][0];
    trip(index);
    index = ir.CreateNSWAdd(index, ir.getInt64(1));
    return ir.CreateICmpSLT(index, ir.getInt64(count));
  });
}

void emitForEachBit(IrBuilder& ir, llvm::Value* bits, const std::function<void(llvm::Value*)>& trip) {
  emitIf(ir, ir.CreateIsNotNull(bits), "lanes", [&] {
    emitDoWhile(ir, "lane", {{bits}}, [&](Bundle& state) {
      llvm::Value*& left = state[0][0];
      trip(ir.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, left, ir.getTrue()));
      left = ir.CreateAnd(left, ir.CreateSub(left, ir.getInt64(1)));
      return ir.CreateIsNotNull(left);
    });
  });
}

llvm::AllocaInst* emitLocal(IrBuilder& ir, llvm::Type* type, const llvm::Twine& name) {
  llvm::BasicBlock& entry = ir.GetInsertBlock()->getParent()->getEntryBlock();
  return IrBuilder(&entry, entry.begin()).CreateAlloca(type, nullptr, name);
}

}  // namespace cfopt::codegen
