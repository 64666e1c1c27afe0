#include "support/programs.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "cfopt/error.h"

namespace cfopt {
namespace {

constexpr const char* kRunPackage = R"python(
import importlib.util, runpy, sys
if importlib.util.find_spec("cfopt") is None:
    print(f"cf-opt: error: this needs the cfopt package, which {sys.executable} lacks; "
          "install it, or set CFOPT_PYTHON to a Python that has it", file=sys.stderr)
    sys.exit(2)
runpy.run_module("cfopt", run_name="__main__")
)python";

std::vector<char*> pointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

std::vector<std::string> packageCommand(const std::vector<std::string>& arguments) {
  const char* chosen = std::getenv("CFOPT_PYTHON");
  std::vector<std::string> words = {chosen != nullptr ? chosen : "python3", "-c", kRunPackage};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

[[noreturn]] void failToStartPython(const std::string& python, int cause) {
  throw Error("cannot start " + python + ": " + std::strerror(cause) +
              "; this needs Python with the cfopt package, which CFOPT_PYTHON may name");
}

}  // namespace

std::optional<int> runProgram(std::vector<std::string> words) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, words[0].c_str(), &actions, nullptr, pointersTo(words).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) {
    errno = failure;
    return std::nullopt;
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int runPackage(const std::vector<std::string>& arguments) {
  const std::vector<std::string> words = packageCommand(arguments);
  if (const auto status = runProgram(words)) return *status;
  failToStartPython(words[0], errno);
}

void becomePackage(const std::vector<std::string>& arguments) {
  std::vector<std::string> words = packageCommand(arguments);
  execvp(words[0].c_str(), pointersTo(words).data());
  failToStartPython(words[0], errno);
}

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "cf-opt-XXXXXX";
  if (error || mkdtemp(name.data()) == nullptr) {
    throw Error("cannot make a temporary folder: " + (error ? error.message() : std::strerror(errno)) +
                "; set TMPDIR to a folder that can be written");
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace cfopt
