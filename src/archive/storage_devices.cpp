#include "archive/storage_devices.h"

#include <torch/csrc/jit/serialization/pickler_helper.h>

#include <unordered_map>
#include <utility>

namespace cfopt {
namespace {

class PickleCursor {
 public:
  explicit PickleCursor(std::string_view bytes) : rest_(bytes) {}

  bool atEnd() const { return rest_.empty(); }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  size_t takeNumber(size_t width) {
    size_t number = 0;
    for (size_t shift = 0; const unsigned char byte : take(width)) number |= size_t{byte} << (8 * shift++);
    return number;
  }

  void skipLine() {
    take(rest_.find('\n'));
    take(1);
  }

 private:
  std::string_view rest_;
};

}  // namespace

// A storage is the persistent id ("storage", type, key, device, size), so its key and device are the last two strings.
std::map<std::string, std::string> storageDevices(std::string_view pickle) {
  using enum torch::jit::PickleOpCode;
  // Besides these and the cases below, the codes that libtorch writes have no argument.
  static const std::map<torch::jit::PickleOpCode, size_t> kArgumentBytes{
      {PROTO, 1}, {BININT1, 1}, {BININT2, 2}, {BININT, 4}, {BINFLOAT, 8}};
  std::map<std::string, std::string> devices;
  std::unordered_map<size_t, std::string_view> memo;
  std::string_view key, device;
  bool followsString = false;
  for (PickleCursor cursor(pickle); !cursor.atEnd();) {
    const auto code = static_cast<torch::jit::PickleOpCode>(cursor.take(1)[0]);
    switch (code) {
      case BINUNICODE:
        key = std::exchange(device, cursor.take(cursor.takeNumber(4)));
        break;
      case BINPUT:
      case LONG_BINPUT:
        memo[cursor.takeNumber(code == BINPUT ? 1 : 4)] = followsString ? device : "";
        break;
      case BINGET:
      case LONG_BINGET:
        key = std::exchange(device, memo[cursor.takeNumber(code == BINGET ? 1 : 4)]);
        break;
      case BINPERSID:
        devices.emplace(key, device);
        break;
      case GLOBAL:
        cursor.skipLine();
        cursor.skipLine();
        break;
      case LONG1:
        cursor.take(cursor.takeNumber(1));
        break;
      default:
        if (kArgumentBytes.contains(code)) cursor.take(kArgumentBytes.at(code));
    }
    followsString = code == BINUNICODE;
  }
  return devices;
}

}  // namespace cfopt
