#include "lint/ignore_comments.h"

#include "lint/statements.h"
#include "lint/text.h"
#include "support/location.h"

namespace cfopt::linter {
namespace {

constexpr std::string_view kCommentMark = "cf-opt:";

std::vector<std::string> wordsIgnoredBy(std::string_view comment) {
  comment.remove_prefix(std::min(comment.find(kCommentMark), comment.size()));
  for (const std::string_view word : {kCommentMark, std::string_view("ignore")}) {
    if (!comment.starts_with(word)) return {};
    comment = trimmed(comment.substr(word.size()));
  }
  std::vector<std::string> words;
  if (comment.starts_with('[')) words = splitAtCommas(comment.substr(1, comment.find(']') - 1));
  if (words.empty()) words.emplace_back();
  return words;
}

}  // namespace

std::string IgnoredWord::complaint() const {
  const std::string start = file + ':' + std::to_string(line) + ": the comment ignores ";
  if (word.empty()) return start + "nothing; name a rule, as in `# cf-opt: ignore[CF001]`";
  if (findRule(word) == nullptr) return start + '`' + word + "`, which is no rule; `cf-opt explain` lists them";
  return start + '`' + word + "`, which is not found in its statement; remove it, or move it to the finding's line";
}

void IgnoreComments::read(const std::vector<Node*>& nodes) {
  for (const Node* node : nodes) {
    for (const torch::jit::SourceRange& range : originalRanges(node)) {
      const auto& source = range.source();
      if (!source || !source->filename()) continue;
      if (sources_.insert(source).second) readSource(*source);
      if (meantFor_.empty()) continue;
      // Code that this model leaves out may need its comments in another.
      const size_t line = source->lineno_to_source_lineno(source->lineno_for_offset(range.start()));
      const auto words = meantFor_.find({source->filename().value_or(""), static_cast<int>(line)});
      if (words == meantFor_.end()) continue;
      for (const IgnoredWord& word : words->second) uses_.emplace(word, false);
    }
  }
}

void IgnoreComments::readSource(torch::jit::Source& source) {
  const std::string text = source.text_str().str();
  if (text.find(kCommentMark) == std::string::npos) return;
  const std::string file = source.filename().value_or("");
  const auto lineAt = [&](size_t row) { return static_cast<int>(source.lineno_to_source_lineno(row)); };
  std::set<IgnoredWord> pending;
  for (const Statement& statement : statementsIn(text)) {
    std::set<IgnoredWord> own;
    for (const auto& [row, comment] : statement.comments) {
      for (const std::string& word : wordsIgnoredBy(comment)) own.insert({file, lineAt(row), word});
    }
    pending.insert(own.begin(), own.end());
    for (size_t row = statement.firstRow; row <= statement.lastRow && !pending.empty(); ++row) {
      covering_[{file, lineAt(row)}].insert(own.begin(), own.end());
      meantFor_[{file, lineAt(row)}].insert(pending.begin(), pending.end());
    }
    if (statement.lastOfCode != 0 && statement.lastOfCode != ':') pending.clear();
  }
}

bool IgnoreComments::silence(const Location& place, const Rule& rule) {
  const auto words = covering_.find({place.file, place.line});
  if (words == covering_.end()) return false;
  bool isSilenced = false;
  for (const IgnoredWord& word : words->second) {
    if (findRule(word.word) == &rule) isSilenced = uses_[word] = true;
  }
  return isSilenced;
}

}  // namespace cfopt::linter
