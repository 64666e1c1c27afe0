#include "archive/file_kind.h"

#include <fstream>

#include "archive/module_reader.h"
#include "cfopt/error.h"
#include "support/files.h"
#include "support/limits.h"

namespace cfopt {
namespace {

namespace fs = std::filesystem;

struct FileKind {
  std::string_view description;
  std::string_view remedy;  // If it is the same whatever kind was wanted.

  bool operator==(const FileKind&) const = default;
};

constexpr FileKind kTorchScriptFile{"a TorchScript model"};
constexpr FileKind kSavedValuesFile{"a torch.save checkpoint or state dict, which holds no code"};
constexpr FileKind kExportedFile{"a .pt2 archive from torch.export"};
constexpr FileKind kPickleFile{"a pickle or a torch.save checkpoint in the old format"};
constexpr FileKind kPathsFile{"text, as in the .pth files that add to Python's path"};
constexpr FileKind kOtherZipFile{"a zip archive that this version of PyTorch cannot read"};
constexpr std::string_view kFetchAgain = "copy, download or save it again";

void requireBoundedSize(ZipReader& reader, const fs::path& path) {
  uint64_t total = 0;
  uint64_t code = 0;
  for (const std::string& record : reader.getAllRecords()) {
    const uint64_t size = reader.getRecordSize(record);
    total += size;
    if (record.starts_with("code/") || record.starts_with("models/") || record.ends_with(".pkl") ||
        record.ends_with("_config.json"))
      code += size;
  }
  if (code > limits::kCodeBytes || total > limits::kCodeBytes + limits::kUnpackedRatio * fs::file_size(path)) {
    throw Error(path.string() + " unpacks to " + std::to_string(total >> 20) +
                " MiB, far more than a model of its size does; save the model again");
  }
}

/// libtorch's parser recurses on each level, so it is the indentation that must be measured, before it runs.
void requireBoundedNesting(ZipReader& reader, const fs::path& path) {
  for (const std::string& record : reader.getAllRecords()) {
    if (!record.starts_with("code/") || !record.ends_with(".py")) continue;
    std::vector<size_t> indents;
    std::istringstream code(recordText(reader, record));
    for (std::string line; std::getline(code, line);) {
      const size_t indent = line.find_first_not_of(' ');
      if (indent == std::string::npos) continue;
      while (!indents.empty() && indents.back() >= indent) indents.pop_back();
      indents.push_back(indent);
      // With room for what lowering adds. The exact limit is checked on the inlined graph.
      if (indents.size() <= 2 * limits::kNesting) continue;
      throw Error(path.string() + " nests branches and loops more than " + std::to_string(limits::kNesting) +
                  " deep, which is past cf-opt's limit; use a loop for repeated code");
    }
  }
}

FileKind kindOfZip(const fs::path& path) {
  try {
    ZipReader reader(path.string());
    const bool isExported = reader.hasRecord("archive_format");
    if (!isExported && !reader.hasRecord("data.pkl")) return kOtherZipFile;
    requireBoundedSize(reader, path);
    if (isExported) return kExportedFile;
    requireBoundedNesting(reader, path);
    return reader.hasRecord("constants.pkl") ? kTorchScriptFile : kSavedValuesFile;
  } catch (const c10::Error& error) {
    // The first .pt2 files had no folder around their records.
    if (error.msg().find("subdirectory: serialized_exported_program") != std::string::npos)
      return {"a .pt2 archive in the format of an old PyTorch"};
    const bool isDamaged = error.msg().find("failed reading zip archive") != std::string::npos;
    return isDamaged ? FileKind{"a truncated or damaged archive", kFetchAgain} : kOtherZipFile;
  }
}

FileKind kindOf(const fs::path& path) {
  requireReadableFile(path);
  std::string head(64, '\0');
  std::ifstream stream(path, std::ios::binary);
  head.resize(stream.read(head.data(), static_cast<std::streamsize>(head.size())).gcount());
  if (head.empty()) return {"empty", kFetchAgain};
  if (head.starts_with("PK")) return kindOfZip(path);
  if (head.starts_with("version ") && head.find("git-lfs") != std::string::npos)
    return {"a Git LFS pointer", "run `git lfs pull` to fetch the real file"};
  if (head.size() > 9 && head.substr(7, 3) == std::string("\0{\"", 3))
    return {"a safetensors file, which holds weights and no code"};
  if (head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) return kPickleFile;
  // A ModelProto starts with its small IR version, as protobuf field 1.
  if (head.size() > 2 && head[0] == '\x08' && head[1] > 0 && head[1] < 32) return {"an ONNX model"};
  if (path.extension() == ".py") {
    return {"Python source",
            "lint takes that as package.module:factory; for other commands, save the model with "
            "cfopt.capture(model, args).save(path)"};
  }
  // A download that failed may leave a page or an error in JSON under the model's name.
  const auto isText = [](unsigned char byte) { return byte >= ' ' || std::isspace(byte) != 0; };
  if (path.extension() == ".pth" && head[0] != '<' && head[0] != '{' && std::ranges::all_of(head, isText))
    return kPathsFile;
  return {"of an unknown format"};
}

[[noreturn]] void throwWrongKind(const fs::path& path, FileKind kind, std::string_view wanted,
                                 std::string_view remedy) {
  throw Error(c10::str(path.string(), " is not ", wanted, ": it is ", kind.description, "; ",
                       kind.remedy.empty() ? remedy : kind.remedy));
}

}  // namespace

ModelFormat requireModel(const fs::path& path) {
  const FileKind kind = kindOf(path);
  if (kind == kTorchScriptFile) return ModelFormat::TorchScript;
  if (kind == kExportedFile) return ModelFormat::Exported;
  throwWrongKind(path, kind, "a TorchScript archive or an exported program",
                 "build the model in Python and save it with cfopt.script(model).save(path) or torch.export.save");
}

bool isMeantAsNoModel(const fs::path& path) {
  try {
    const FileKind kind = kindOf(path);
    return kind == kSavedValuesFile || kind == kPickleFile || kind == kPathsFile;
  } catch (const Error&) {
    return false;  // Reading it as a model names the cause.
  }
}

void requireSavedValues(const fs::path& path) {
  const FileKind kind = kindOf(path);
  if (kind == kSavedValuesFile) return;
  throwWrongKind(path, kind, "a file of arguments", "write it with torch.save((x, y), path)");
}

}  // namespace cfopt
