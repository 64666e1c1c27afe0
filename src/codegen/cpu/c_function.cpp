#include "codegen/cpu/c_function.h"

#include <llvm/IR/Module.h>
#include <llvm/Support/DynamicLibrary.h>

#include <fmt/format.h>

#include "cfopt/error.h"
#include "codegen/cpu/control.h"
#include "codegen/cpu/frame.h"
#include "codegen/target.h"

namespace cfopt::codegen {
namespace {

using Role = kernel::Buffer::Role;

bool takesStride(const kernel::Buffer& buffer) {
  return buffer.role != Role::Shared && !buffer.sampleStride;
}

/// LLVM may call such a function of its own accord.
bool isInCLibrary(const std::string& name) {
  return llvm::sys::DynamicLibrary::getPermanentLibrary("libm.so.6").getAddressOfSymbol(name.c_str()) != nullptr;
}

}  // namespace

void emitCFunction(llvm::Function& entry, const kernel::Kernel& kernel, const std::string& name) {
  requireFunctionName(name);
  entry.setName("cfopt.entry");
  entry.setLinkage(llvm::Function::InternalLinkage);
  if (isInCLibrary(name) || entry.getParent()->getNamedValue(name) != nullptr)
    throw Error("the C library has a '" + name + "'; choose another name");
  IrBuilder ir(entry.getContext());
  llvm::Type* i64 = ir.getInt64Ty();
  const std::vector<kernel::Buffer> buffers = callersBuffers(kernel);
  std::vector<llvm::Type*> parameters{i64};
  for (const kernel::Buffer& buffer : buffers) {
    parameters.push_back(ir.getPtrTy());
    if (takesStride(buffer)) parameters.push_back(i64);
  }
  llvm::Function* function = beginFunction(ir, *entry.getParent(), name, i64, parameters);
  llvm::Value* pointers = emitLocal(ir, llvm::ArrayType::get(ir.getPtrTy(), buffers.size()), "buffers");
  llvm::Value* strides = emitLocal(ir, llvm::ArrayType::get(i64, buffers.size()), "strides");
  llvm::Value* control = emitLocal(ir, llvm::ArrayType::get(i64, sizeof(Control) / sizeof(int64_t)), "control");
  const auto field = [&](size_t offset) { return ir.CreatePtrAdd(control, ir.getInt64(offset)); };

  const Bundle last = emitDoWhile(ir, "launch", {{ir.getInt64(0)}, {ir.getInt64(0)}}, [&](Bundle& state) {
    llvm::Value *&first = state[0][0], *&status = state[1][0];
    llvm::Argument* argument = function->arg_begin();
    llvm::Value* left =
        ir.CreateBinaryIntrinsic(llvm::Intrinsic::smax, ir.CreateSub(argument++, first), ir.getInt64(0));
    llvm::Value* samples = ir.CreateBinaryIntrinsic(llvm::Intrinsic::smin, left, ir.getInt64(kMostSamplesInLaunch));
    for (const auto& [position, buffer] : llvm::enumerate(buffers)) {
      llvm::Value *start = argument++,
                  *stride = ir.getInt64(buffer.role == Role::Shared ? 0 : buffer.sampleStride.value_or(0));
      if (takesStride(buffer)) stride = argument++;
      start = ir.CreateGEP(elementType(ir.getContext(), buffer.storage), start, ir.CreateMul(first, stride));
      ir.CreateStore(start, ir.CreateConstGEP1_64(ir.getPtrTy(), pointers, position));
      ir.CreateStore(stride, ir.CreateConstGEP1_64(i64, strides, position));
    }
    ir.CreateMemSet(control, ir.getInt8(0), sizeof(Control), llvm::Align(8));
    for (const size_t offset : {offsetof(Control, samples), offsetof(Control, chunk), offsetof(Control, stop)}) {
      ir.CreateStore(samples, field(offset));
    }
    ir.CreateStore(declareMalloc(*entry.getParent()).getCallee(), field(offsetof(Control, allocate)));
    ir.CreateStore(declareFree(*entry.getParent()).getCallee(), field(offsetof(Control, release)));
    emitIf(ir, ir.CreateIsNotNull(samples), "some", [&] { ir.CreateCall(&entry, {pointers, strides, control}); });
    llvm::Value *stop = ir.CreateLoad(i64, field(offsetof(Control, stop))), *succeeded = ir.CreateICmpEQ(stop, samples);
    llvm::Value* failure = ir.CreateSelect(ir.CreateIsNeg(stop), stop, ir.CreateAdd(first, stop));
    status = ir.CreateSelect(succeeded, ir.getInt64(-1), failure);
    first = ir.CreateAdd(first, samples);
    return ir.CreateAnd(succeeded, ir.CreateICmpSLT(samples, left));
  });
  ir.CreateRet(last[1][0]);
}

std::string emitCHeader(const kernel::Kernel& kernel, const std::string& name) {
  requireFunctionName(name);
  constexpr std::array kCTypes{"uint8_t", "uint8_t",  "int8_t",   "int16_t", "int32_t",
                               "int64_t", "uint16_t", "uint16_t", "float",   "double"};
  std::string notes, parameters = "int64_t samples";
  for (const auto& [position, buffer] : llvm::enumerate(callersBuffers(kernel))) {
    const std::string parameter = fmt::format("{}{}", nameOf(buffer.role), position);
    const bool isReadOnly = buffer.role == Role::Shared || buffer.role == Role::Input;
    parameters += fmt::format(", {}{}* {}", isReadOnly ? "const " : "", kCTypes.at(static_cast<size_t>(buffer.storage)),
                              parameter);
    if (takesStride(buffer)) parameters += fmt::format(", int64_t {}_stride", parameter);
    const std::string stride = buffer.sampleStride ? std::to_string(*buffer.sampleStride) : parameter + "_stride";
    std::string label = buffer.name;
    std::erase(label, '*');  // It could end the comment.
    notes += fmt::format(
        " * {}: {} {}[{}]{}\n", parameter, label, nameOf(buffer.storage), buffer.size,
        buffer.role == Role::Shared ? ", the same for all samples" : " for each sample, " + stride + " elements apart");
  }
  return fmt::format(R"(/* Generated by cf-opt. Link with -lm. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Runs a batch on the calling thread. Several threads may call it at once.
 * Tensors are row-major, unless their strides are given here.
 *
{} *
 * Returns -1 on success, the index of the first sample that raises, or {} if memory ran out. */
int64_t {}({});

#ifdef __cplusplus
}}
#endif
)",
                     notes, kStopForMemory, name, parameters);
}

}  // namespace cfopt::codegen
