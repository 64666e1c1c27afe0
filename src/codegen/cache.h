// Compiled kernels, kept in memory and on disk. Several threads and processes may use both at once.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

namespace cfopt::codegen {

struct Artifact {
  std::string code;
  std::string notes;
};

/// A digest of `description` and of this build of cf-opt.
std::string cacheKey(const std::string& description);

/// The stored artifact, or else the result of `build`, which is then stored. Trouble with the disk is never an error.
Artifact throughDiskCache(const std::string& key, const std::function<Artifact()>& build);

/// The most recently used values.
template <class T>
class MemoryCache {
 public:
  std::shared_ptr<const T> get(const std::string& key, const std::function<std::shared_ptr<const T>()>& build) {
    if (auto found = find(key)) return found;
    std::shared_ptr<const T> built = build();  // Unlocked, so that different kernels compile side by side.
    const std::lock_guard lock(mutex_);
    entries_.emplace_front(key, built);
    if (entries_.size() > kCapacity) entries_.pop_back();
    return built;
  }

 private:
  static constexpr size_t kCapacity = 256;

  std::shared_ptr<const T> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->first != key) continue;
      entries_.splice(entries_.begin(), entries_, entry);
      return entry->second;
    }
    return nullptr;
  }

  std::mutex mutex_;
  std::list<std::pair<std::string, std::shared_ptr<const T>>> entries_;
};

}  // namespace cfopt::codegen
