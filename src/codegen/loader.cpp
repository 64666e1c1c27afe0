#include "codegen/loader.h"

#include <llvm/ExecutionEngine/Orc/ExecutionUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>

#include <mutex>

#include "cfopt/error.h"
#include "codegen/target.h"
#include "support/per_process.h"

namespace cfopt::codegen {
namespace {

void succeed(llvm::Error error) {
  if (error) throw Error("cannot load generated code: " + llvm::toString(std::move(error)));
}

template <class T>
T succeed(llvm::Expected<T> result) {
  succeed(result.takeError());
  return static_cast<T&&>(*result);
}

struct Linker {
  Linker() {
    Target::cpu("");  // Registers the target.
    jit = succeed(llvm::orc::LLJITBuilder().setPlatformSetUp(llvm::orc::setUpInactivePlatform).create());
    // By name, since Python does not load the libraries of an extension globally.
    for (const char* library : {"libm.so.6", "libc.so.6", "libgcc_s.so.1"}) {
      jit->getProcessSymbolsJITDylib()->addGenerator(
          succeed(llvm::orc::DynamicLibrarySearchGenerator::Load(library, 0)));
    }
  }

  std::mutex mutex;
  std::unique_ptr<llvm::orc::LLJIT> jit;
  int64_t serial = 0;
};

}  // namespace

std::shared_ptr<void> loadObject(const std::string& object, const std::string& symbol) {
  auto& linker = perProcess<Linker>();
  const std::lock_guard lock(linker.mutex);
  llvm::orc::JITDylib& library = succeed(linker.jit->createJITDylib("kernel" + std::to_string(linker.serial++)));
  library.addToLinkOrder(*linker.jit->getProcessSymbolsJITDylib());
  succeed(linker.jit->addObjectFile(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
  const auto unload = [&linker, &library, owner = getpid()](void*) {
    if (getpid() != owner) return;  // In a forked child, the lock may never be free.
    const std::lock_guard unloading(linker.mutex);
    llvm::consumeError(linker.jit->getExecutionSession().removeJITDylib(library));
  };
  return {succeed(linker.jit->lookup(library, symbol)).toPtr<void*>(), unload};
}

}  // namespace cfopt::codegen
