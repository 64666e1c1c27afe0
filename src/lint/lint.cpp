// Runs the rules over a model's methods, and makes one finding of the hazards that share a rule and a line.
#include "lint/lint.h"

#include "lint/callers.h"
#include "lint/chain.h"
#include "lint/cures.h"
#include "lint/selection.h"
#include "lint/skeleton.h"

namespace cfopt {
namespace linter {
namespace {

struct Draft {
  Finding finding;
  Targets breaks = 0;
  Targets left = 0;          // Those that lowering does not cure.
  bool needsExport = false;  // It cures what lowering for a tracer leaves.
  Remark refusal;
};

std::string helpFor(const Draft& draft, const Rule& rule) {
  const Targets cured = draft.breaks & ~draft.left;
  std::vector<std::string> commands;
  if ((cured & kVmap) != 0) commands.emplace_back("`cf-opt lower --for vmap`");
  if ((cured & (draft.needsExport ? kTrace : kTrace | kExport)) != 0)
    commands.emplace_back("`cf-opt lower --for trace`");
  if (commands.size() == 2) commands = {"`cf-opt lower`"};
  if (draft.needsExport && (cured & kExport) != 0) commands.emplace_back("`cf-opt export`");
  const std::string cure = c10::Join(", ", commands) + " cures this";
  if (cured != 0 && (draft.left & ~kCudaGraph) == 0) {
    return cure + (draft.left != 0 ? ", but not for cuda-graph" : "") + "; by hand, " + std::string(rule.rewrite);
  }
  const std::string remedy = draft.refusal.remedy.empty() ? std::string(rule.rewrite) : draft.refusal.remedy;
  const std::string reason = draft.refusal.reason.empty() ? "" : ", as " + draft.refusal.reason;
  if (cured == 0) return "`cf-opt lower` cannot cure this" + reason + "; " + remedy;
  return cure + ", but not for " + c10::Join(", ", targetNames(draft.left)) + reason + "; " + remedy;
}

class Linter {
 public:
  explicit Linter(const LintOptions& options) : selection_(options) {}

  ModelReport run(const std::vector<Entry>& entries) {
    for (const Entry& entry : entries) check(entry);
    LintReport report{.notes = {notes_.begin(), notes_.end()}};
    for (auto& [key, draft] : drafts_) {
      draft.finding.breaks = targetNames(draft.breaks);
      draft.finding.curedFor = targetNames(draft.breaks & ~draft.left);
      draft.finding.help = helpFor(draft, requireRule(draft.finding.rule));
      report.findings.push_back(std::move(draft.finding));
    }
    return {std::move(report), comments_.uses()};
  }

 private:
  using Key = std::tuple<std::string, int, RuleId>;

  void check(const Entry& entry) {
    const Facts facts(entry);
    noteTracing(facts);
    Hazards hazards = findHazards(facts);
    checkSizes(facts, hazards);
    comments_.read(facts.nodes);
    // A comment is of use even if this run does not ask for its rule or target.
    for (const Hazard& hazard : hazards) comments_.silence(placeOf(hazard.node), ruleOf(hazard.rule));
    std::erase_if(hazards, [&](const Hazard& hazard) { return (hazard.targets & selection_.targets()) == 0; });
    dropEchoes(hazards);
    Leftovers forVmap(entry, Target::Vmap);
    Leftovers forTrace(entry, Target::Trace);
    for (const Hazard& hazard : hazards) {
      Draft* draft = selection_.includes(hazard.rule) ? draftFor(facts, hazard) : nullptr;
      if (draft == nullptr) continue;
      const Targets targets = hazard.targets & selection_.targets();
      draft->breaks |= targets;
      draft->left |= targets & kCudaGraph;
      askLowering(forVmap, targets & kVmap, hazard, *draft);
      askLowering(forTrace, targets & kTrace, hazard, *draft);
      const auto left = (targets & kExport) != 0 ? forTrace.whyLeft(hazard) : std::nullopt;
      if (left && (left->concernsSize || (hazard.rule == RuleId::DataShape && left->reason.empty()))) {
        draft->needsExport = true;
      } else {
        askLowering(forTrace, targets & kExport, hazard, *draft);
      }
    }
  }

  /// `while a and b` holds a branch, and `assert float(x) > 0` a read: the outer construct speaks for the line.
  static void dropEchoes(Hazards& hazards) {
    const auto keyOf = [](const Hazard& hazard, RuleId rule) {
      const Location place = placeOf(hazard.node);
      return Key{place.file, place.line, rule};
    };
    std::set<Key> present;
    for (const Hazard& hazard : hazards) present.insert(keyOf(hazard, hazard.rule));
    std::erase_if(hazards, [&](const Hazard& hazard) {
      const auto shares = [&](RuleId rule) { return present.contains(keyOf(hazard, rule)); };
      const bool isOutranked = shares(RuleId::DataLoop) || shares(RuleId::ConditionalRaise);
      if (hazard.rule == RuleId::DataBranch) return isOutranked;
      return hazard.rule == RuleId::DataRead && (isOutranked || shares(RuleId::DataBranch));
    });
  }

  /// Null if a comment silences the hazard.
  Draft* draftFor(const Facts& facts, const Hazard& hazard) {
    const Rule& rule = ruleOf(hazard.rule);
    const Location place = placeOf(hazard.node);
    if (comments_.silence(place, rule)) return nullptr;
    const auto [entry, isNew] = drafts_.try_emplace({place.file, place.line, hazard.rule});
    Finding& finding = entry->second.finding;
    if (isNew) finding = {std::string(rule.code), hazard.message, place};
    if (isNew && hazard.cause != nullptr) finding.chain = explainChain(facts, hazard.cause, hazard.source);
    const std::string module = moduleOf(hazard.node);
    if (!module.empty() && std::ranges::count(finding.modules, module) == 0) finding.modules.push_back(module);
    return &entry->second;
  }

  static void askLowering(Leftovers& leftovers, Targets targets, const Hazard& hazard, Draft& draft) {
    const std::optional<Remark> remark = (targets & ~draft.left) != 0 ? leftovers.whyLeft(hazard) : std::nullopt;
    if (!remark) return;
    draft.left |= targets;
    if (draft.refusal.reason.empty()) draft.refusal = *remark;
  }

  void noteTracing(const Facts& facts) {
    if (std::ranges::none_of(facts.nodes, wasTraced)) return;
    notes_.insert(
        "this model, or a part of it, was made by tracing, which has already removed its branches and loops; "
        "lint a cfopt.script of the source to find them");
  }

  Selection selection_;
  std::map<Key, Draft> drafts_;
  std::set<std::string> notes_;
  IgnoreComments comments_;
};

LintReport withUnusedComments(ModelReport model) {
  for (const auto& [word, isUsed] : model.comments) {
    if (!isUsed) model.report.notes.push_back(word.complaint());
  }
  return std::move(model.report);
}

}  // namespace

ModelReport lintModelFile(const std::filesystem::path& path, const LintOptions& options) {
  const torch::jit::Module module = loadSkeleton(path);
  return Linter(options).run(entriesOf(module, options.method));
}

}  // namespace linter

LintReport lint(const torch::jit::Module& module, const LintOptions& options) {
  return linter::withUnusedComments(linter::Linter(options).run(linter::entriesOf(module, options.method)));
}

LintReport lint(torch::jit::Function& function, const LintOptions& options) {
  return linter::withUnusedComments(linter::Linter(options).run({{&function}}));
}

LintReport lintFile(const std::filesystem::path& path, const LintOptions& options) {
  LintReport report = linter::withUnusedComments(linter::lintModelFile(path, options));
  for (Finding& finding : report.findings) finding.models = {path.string()};
  return report;
}

}  // namespace cfopt
