#include "archive/source_map.h"

#include <torch/csrc/jit/serialization/pickle.h>
#include <torch/csrc/jit/serialization/source_range_serialization.h>

#include <map>

#include "support/jit.h"

namespace cfopt {
namespace {

using torch::jit::Source;
using torch::jit::SourceRange;

/// The record is a tuple of (offset in the code, (source, start, end), tag). A source is (text, file, first line).
/// Newer files put a marker and a table of strings in front, and give the file and each line by their index in it.
class SourceMap : public torch::jit::SourceRangeUnpickler {
 public:
  explicit SourceMap(const IValue& record) {
    std::vector<IValue> entries = partsOf(record);
    if (!entries.empty() && entries[0].isString()) {
      strings_ = partsOf(entries.at(1));
      entries = partsOf(entries.at(2));
    }
    std::unordered_map<const void*, std::shared_ptr<Source>> sources;
    for (const IValue& entry : entries) {
      const std::vector<IValue> fields = partsOf(entry);
      const std::vector<IValue> range = partsOf(fields.at(1));
      std::shared_ptr<Source>& source = sources[&range.at(0).toTupleRef()];
      if (!source) source = readSource(partsOf(range[0]));
      const size_t end = std::min<size_t>(range.at(2).toInt(), source->size());
      ranges_.insert_or_assign(fields[0].toInt(), SourceRange(source, std::min<size_t>(range[1].toInt(), end), end));
    }
  }

  std::optional<SourceRange> findSourceRangeThatGenerated(const SourceRange& range) override {
    const auto following = ranges_.upper_bound(range.start());
    if (following == ranges_.begin()) return std::nullopt;
    return std::prev(following)->second;
  }

 private:
  static std::vector<IValue> partsOf(const IValue& tuple) { return tuple.toTupleRef().elements().vec(); }

  std::shared_ptr<Source> readSource(const std::vector<IValue>& fields) const {
    const auto firstLine = static_cast<size_t>(fields.at(2).toInt());
    if (fields[0].isString()) {
      return std::make_shared<Source>(fields[0].toStringRef(), fields[1].toOptional<std::string>(), firstLine);
    }
    std::string text;
    for (const IValue& line : fields[0].toListRef()) text += strings_.at(line.toInt()).toStringRef();
    return std::make_shared<Source>(text, strings_.at(fields[1].toInt()).toStringRef(), firstLine);
  }

  std::vector<IValue> strings_;
  std::map<size_t, SourceRange> ranges_;
};

}  // namespace

std::shared_ptr<torch::jit::SourceRangeUnpickler> readSourceMap(const std::string& pickle) {
  return std::make_shared<SourceMap>(torch::jit::unpickle(pickle.data(), pickle.size()));
}

}  // namespace cfopt
