#include "lint/skeleton.h"

#include <sys/mman.h>

#include <algorithm>

#include "archive/exported/program.h"
#include "archive/load_errors.h"
#include "support/jit.h"

namespace cfopt::linter {
namespace {

/// Zeros that the system backs with memory only if they are written.
at::DataPtr untouchedZeros(size_t size) {
  size = std::max<size_t>(size, 1);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  const auto release = [size](void* mapped) { munmap(mapped, size); };
  return c10::InefficientStdFunctionContext::makeDataPtr(start, release, at::kCPU);
}

c10::intrusive_ptr<c10::ivalue::Object> objectWithoutSetState(const c10::StrongTypePtr& type, const IValue& state) {
  const auto& layout = type.type_->expectRef<c10::ClassType>();
  auto object = c10::ivalue::Object::create(type, layout.numAttributes());
  if (layout.hasMethod("__setstate__")) return object;
  const auto attributes = state.toGenericDict();
  for (size_t slot = 0; slot < layout.numAttributes(); ++slot) {
    object->setSlot(slot, attributes.at(layout.getAttributeName(slot)));
  }
  return object;
}

}  // namespace

torch::jit::Module loadSkeleton(const std::filesystem::path& path) {
  const auto read = [&](ZipReader& zip, ModelFormat format) -> Archive {
    const auto zerosFor = [&](const std::string& record) { return untouchedZeros(zip.getRecordSize(record)); };
    if (format == ModelFormat::TorchScript) return {readModule(zip, objectWithoutSetState, zerosFor)};
    return {exported::readProgram(zip, path.string(), [&](const std::string& record, c10::Device /*device*/) {
      return storageOf(zerosFor(record), zip.getRecordSize(record));
    })};
  };
  return readModelFile(path, read).module;
}

}  // namespace cfopt::linter
