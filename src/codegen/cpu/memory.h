// Loads and stores, and the copies between the caller's buffers and rows of lanes.
#pragma once

#include "codegen/cpu/frame.h"
#include "codegen/cpu/layout.h"

namespace cfopt::codegen {

/// The samples that the lanes hold.
struct Samples {
  Wide ids;            // I32.
  llvm::Value* first;  // The i64 id in lane 0, if they are a run.
  llvm::Value* isRun;  // Whether every lane holds a sample, each following the one before.
  /// An i64, if the lanes to copy are known to be the first so many, in a run. Copying then needs no ids and no mask.
  llvm::Value* count = nullptr;
};

class Memory {
 public:
  Memory(Lanes& lanes, Frame& frame, const std::vector<kernel::Buffer>& buffers, std::vector<Layout> layouts);

  Wide load(int buffer, const Wide& offset, const Samples& samples, const Wide& mask);
  /// With `keepsDeadLanes` false, the scratch memory of lanes outside `mask` may be overwritten.
  void store(int buffer, const Wide& offset, const Wide& value, const Samples& samples, const Wide& mask,
             bool keepsDeadLanes);

  // In elements.cpp. The lanes take one sample's elements from the i64 `start` on.
  Wide loadRun(int buffer, llvm::Value* start, const Samples& samples, const Wide& mask);
  void storeRun(int buffer, llvm::Value* start, Wide value, const Samples& samples, const Wide& mask);

  // In sums.cpp.
  /// A store to a Sum by each lane of `mask`, or with `isOnce` by the one sample.
  void add(int buffer, const Wide& offset, const Wide& value, const Samples& samples, const Wide& mask, bool isOnce);
  /// Before the thread's first sample, and after its last.
  void beginSums();
  void endSums();

  /// Copies the caller's buffers into their rows.
  void fill(const Samples& samples, const Wide& mask);
  /// Copies rows back. Other lanes than those of `mask` may write to an Output, so they must be flushed again later.
  void flush(const Samples& samples, const Wide& mask);

  const Layout& layoutOf(int buffer) const { return arrays_[buffer].layout; }
  llvm::Type* elementOf(int buffer) const { return arrays_[buffer].element; }
  llvm::Value* rowAddress(int buffer, llvm::Value* row) const { return rowAddress(arrays_[buffer], row); }

 private:
  struct Array {
    const kernel::Buffer* buffer;
    Layout layout;
    llvm::Type* element;
    llvm::Value *outside = nullptr, *stride = nullptr, *scratch = nullptr;
  };
  enum class Direction : uint8_t { In, Out };

  llvm::Value* rowAddress(const Array& array, llvm::Value* row) const;
  /// One pointer, or a vector of them for each part.
  Wide addresses(const Array& array, const Wide& offset, const Samples& samples);
  /// Between a buffer's elements and values.
  Wide loaded(const Array& array, Wide elements) const;
  Wide toStore(const Array& array, Wide values) const;
  Wide redirectDeadLanes(const Wide& pointers, const Wide& mask);

  // In sums.cpp.
  void addToCaller(const Array& array, llvm::Value* offset, llvm::Value* term);

  // In staging.cpp.
  /// Calls `visit` with the i64 numbers of a lane and of its sample.
  void forEachLane(const Samples& samples, const Wide& mask,
                   const std::function<void(llvm::Value*, llvm::Value*)>& visit);
  void copyRows(const std::vector<const Array*>& arrays, Direction direction, const Samples& samples, const Wide& mask,
                llvm::Value* mayCopyAllLanes);
  void copyLane(const Array& array, Direction direction, llvm::Value* lane, llvm::Value* sample);
  void copyRun(const Array& array, Direction direction, llvm::Value* first);

  Lanes& lanes_;
  IrBuilder& ir_;
  Frame& frame_;
  std::vector<Array> arrays_;
  llvm::Value *sink_, *idRow_;
  llvm::Value* laneRows_ = nullptr;  // For offsets and terms that are taken lane by lane.
};

}  // namespace cfopt::codegen
