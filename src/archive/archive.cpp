#include "cfopt/archive.h"

#include <torch/csrc/jit/serialization/export.h>
#include <torch/csrc/jit/serialization/import.h>

#include <regex>

#include "archive/absent_devices.h"
#include "archive/exported/program.h"
#include "archive/load_errors.h"
#include "cfopt/error.h"
#include "support/errors.h"
#include "support/files.h"

namespace cfopt {
namespace {

/// libtorch loads only the extra files that it is asked for by name.
torch::jit::ExtraFilesMap readExtraFiles(ZipReader& zip) {
  constexpr std::string_view kFolder = "extra/";
  torch::jit::ExtraFilesMap files;
  for (const std::string& record : zip.getAllRecords()) {
    if (record.starts_with(kFolder)) files.emplace(record.substr(kFolder.size()), recordText(zip, record));
  }
  return files;
}

}  // namespace

std::string usesMissingOperator(const std::string& name) {
  return "uses " + name + ", which is not loaded; " +
         (name.starts_with("aten::") ? "use a build of cf-opt for the newer PyTorch that saved it"
                                     : "pass the library that defines it with --load-library FILE.so");
}

Archive readModelFile(const std::filesystem::path& path, const std::function<Archive(ZipReader&, ModelFormat)>& read) {
  const ModelFormat format = requireModel(path);
  try {
    ZipReader zip(path.string());
    return read(zip, format);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    const std::string message = messageOf(error);
    static const std::regex missing(
        R"((?:Unknown builtin op: |Unknown type name '__torch__\.torch\.classes\.)([\w:.]*\w))");
    if (std::smatch match; std::regex_search(message, match, missing)) {
      throw Error(path.string() + " " + usesMissingOperator(match[1]));
    }
    const bool hasTraceback = message.starts_with("The following operation failed");
    throw Error(path.string() +
                " cannot be loaded: " + (hasTraceback ? lastLineOf(error) : message.substr(0, message.find('\n'))) +
                "; if PyTorch fails to load it too, save the model again");
  }
}

Archive loadExported(ZipReader& zip, const std::string& name) {
  std::vector<DisplacedStorage> displaced;
  const torch::jit::Module module =
      exported::readProgram(zip, name, [&](const std::string& record, c10::Device device) {
        auto [bytes, size] = zip.getRecord(record);
        if (!isPresent(device)) return storageOf(displace(std::move(bytes), size, device, true, displaced), size);
        return at::empty({0}, at::kByte).set_(storageOf(std::move(bytes), size)).to(device).storage();
      });
  return {module, readExtraFiles(zip), std::move(displaced)};
}

Archive loadArchive(const std::filesystem::path& path) {
  return readModelFile(path, [&](ZipReader& zip, ModelFormat format) {
    if (format == ModelFormat::Exported) return loadExported(zip, path.string());
    torch::jit::ExtraFilesMap extraFiles = readExtraFiles(zip);
    std::optional<Archive> archive = readWithoutDevices(zip);
    if (!archive) archive = Archive{torch::jit::load(path.string())};
    archive->extraFiles = std::move(extraFiles);
    return std::move(*archive);
  });
}

void saveArchive(const Archive& archive, const std::filesystem::path& path) {
  const OriginalDevices devices(archive);
  writeZipAtomically(path,
                     [&](const ZipSink& sink) { torch::jit::ExportModule(archive.module, sink, archive.extraFiles); });
}

}  // namespace cfopt
