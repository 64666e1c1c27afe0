// Makes each write a result, and takes each view again from what its tensor holds by then.
//
//   row = x[i]                    row = x[i]
//   row.copy_(v)           ->     x2 = cf::store[reuses](x, cf::positions(x.shape)[i], v)
//   use(row, x)                   use(x2[i], x2)
//
// A branch or loop gives the new contents of the tensors that it writes as further results. Nothing reads the old
// contents again, which `reuses` tells to whoever would rather store than copy. The only write left by now is copy_.
#include "analysis/copy_hazards.h"
#include "passes/support/views.h"
#include "passes/typed/typed.h"
#include "support/refusal.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// A result that only one side gives is another name for what that side made, and so are its views. They are taken
/// again after the branch, which leaves it only the tensors themselves to give.
class ViewSinker {
 public:
  ViewSinker(Node* branch, const Aliases& aliases)
      : branch_(branch), aliases_(aliases), after_(Emitter::after(branch)) {}

  bool run() {
    bool changed = false;
    for (Value* result : branch_->outputs().vec()) {
      for (const size_t side : {0, 1}) {
        if (!isAbsent(branch_->blocks()[1 - side]->outputs()[result->offset()])) continue;
        Value* given = branch_->blocks()[side]->outputs()[result->offset()];
        if (isAbsent(given) || !result->hasUses()) continue;
        if (!isPlainView(given->node(), aliases_) && outside_.try_emplace(given, result).second) continue;
        result->replaceAllUsesWith(outside(given, side));
        for (Block* block : branch_->blocks())
          block->replaceOutput(result->offset(), Emitter::atEnd(block, branch_).absent(result->type()));
        changed = true;
      }
    }
    return changed;
  }

 private:
  Value* outside(Value* value, size_t side) {
    if (!isInside(value->node(), branch_->blocks()[side])) return value;
    if (outside_.contains(value)) return outside_.at(value);
    Node* node = value->node();
    if (isPlainView(node, aliases_) || isConstant(value) || node->kind() == prim::ListConstruct) {
      std::unordered_map<Value*, Value*> operands;
      for (Value* input : node->inputs()) operands[input] = outside(input, side);
      return outside_[value] = after_.clone(node, operands)->output();
    }
    const Emitter other = Emitter::atEnd(branch_->blocks()[1 - side], branch_);
    Value* nothing = isTensor(value) ? other.absent(value->type()) : other.constant(0);
    return outside_[value] =
               addResult(branch_, side == 0 ? value : nothing, side == 0 ? nothing : value, value->type());
  }

  Node* branch_;
  const Aliases& aliases_;
  Emitter after_;
  std::unordered_map<Value*, Value*> outside_;
};

class WriteRemover {
 public:
  struct InOrder {
    bool operator()(const Value* a, const Value* b) const { return a->unique() < b->unique(); }
  };
  /// What each tensor that has been written holds now.
  using Contents = std::map<Value*, Value*, InOrder>;

  explicit WriteRemover(const Aliases& aliases) : aliases_(aliases) {
    for (const auto& [write, target] : aliases.tensorWrites()) {
      Value* root = rootOf(target, aliases_);
      for (Node* owner = write; (owner = owner->owningBlock()->owningNode()) != nullptr;) {
        if (!isInside(root->node(), owner->blocks()[0])) writtenIn_[owner].insert(root);
      }
    }
  }

  void visit(Block* block, Contents& contents) {
    for (Node* node : std::vector<Node*>(block->nodes().begin(), block->nodes().end())) {
      if (node->kind() == aten::copy_) {
        replaceWrite(node, contents);
        continue;
      }
      if (isPlainView(node, aliases_)) takenFrom_[node->output()] = held(rootOf(node->output(), aliases_), contents);
      update(node, contents);
      if (node->kind() == prim::If) visitIf(node, contents);
      if (node->kind() == prim::Loop) visitLoop(node, contents);
    }
    update(block->return_node(), contents);
  }

 private:
  static Value* held(Value* root, const Contents& contents) {
    return contents.contains(root) ? contents.at(root) : root;
  }

  Value* current(Node* user, Value* name, const Contents& contents) const {
    Value* whole = held(rootOf(name, aliases_), contents);
    const bool isCurrent = takenFrom_.contains(name) && takenFrom_.at(name) == whole;
    return isCurrent ? name : sameViewOf(Emitter::before(user), name, whole, aliases_);
  }

  void update(Node* user, const Contents& contents) const {
    for (size_t i = 0; i < user->inputs().size(); ++i) user->replaceInput(i, current(user, user->input(i), contents));
  }

  void replaceWrite(Node* write, Contents& contents) {
    const Emitter emit = Emitter::before(write);
    Value* target = write->input(0);
    Value* root = rootOf(target, aliases_);
    Value* old = held(root, contents);
    Value* elements = current(write, write->input(1), contents);
    if (target != root) {
      Value* positions = emitPositionsOf(emit, root);
      elements = reusing(emit.op(cf::store, {old, sameViewOf(emit, target, positions, aliases_), elements}),
                         "cf::store_", root);
      markIfUnrecorded(elements->node(), target);
    } else if (!elements->node()->hasAttribute(cf::reuses) || elements->node()->input(0) != old) {
      elements = reusing(emit.op(aten::copy, {old, elements}), "aten::copy_", root);
    }
    if (elements->node()->kind() == cf::store || elements->node()->kind() == aten::copy)
      elements->node()->i_(cf::origin, write->i(cf::origin));
    contents[root] = elements;
  }

  void markIfUnrecorded(Node* store, const Value* target) const {
    for (; const Value* viewed = viewedBy(target, aliases_); target = viewed) {
      const Symbol kind = target->node()->kind();
      if (kind == kPrimData || (kind == aten::detach && !store->hasAttribute(cf::unrecorded)))
        store->s_(cf::unrecorded, kind.toUnqualString());
    }
  }

  static Value* reusing(Value* result, const char* inPlace, const Value* root) {
    result->node()->s_(cf::reuses, inPlace);
    return result->setType(root->type());
  }

  void visitIf(Node* branch, Contents& contents) {
    std::array sides{contents, contents};
    for (const size_t side : {0, 1}) visit(branch->blocks()[side], sides[side]);
    for (Value* root : writtenIn_[branch]) {
      if (!isInside(root->node(), branch->blocks()[1]))
        contents[root] = addResult(branch, held(root, sides[0]), held(root, sides[1]), root->type());
    }
  }

  void visitLoop(Node* loop, Contents& contents) {
    Contents inside = contents;
    size_t slot = loop->outputs().size();
    for (Value* root : writtenIn_[loop]) {
      Value* initial = reusing(Emitter::before(loop).op(aten::alias, {held(root, contents)}), "aten::alias", root);
      const Carry carry = carryOf(loop, addCarry(loop, initial, root->type()));
      inside[root] = carry.parameter;
      contents[root] = carry.result;
    }
    visit(loop->blocks()[0], inside);
    for (Value* root : writtenIn_[loop]) setNext(loop, slot++, inside.at(root));
  }

  const Aliases& aliases_;
  std::unordered_map<const Node*, std::set<Value*, InOrder>> writtenIn_;  // By If or Loop: the roots from outside it.
  std::unordered_map<const Value*, Value*> takenFrom_;  // What a view's root held when the view was taken.
};

}  // namespace

std::vector<size_t> removeWrites(Graph& graph) {
  WriteRemover::Contents contents;
  const std::vector<Node*> nodes = allNodes(graph.block());
  if (std::ranges::count(nodes, aten::copy_, &Node::kind) > 0) {
    std::optional<Aliases> aliases(std::in_place, graph);
    for (Node* node : nodes | std::views::reverse) {
      if (node->kind() == prim::If && ViewSinker(node, *aliases).run()) aliases.emplace(graph);
    }
    const auto becomesCopy = [&](Value* value) {
      const bool isOwn = aliases->sources(value).empty() || value->node()->kind() == aten::copy_;
      return isTensor(value) && !isOwn && !isPlainView(value->node(), *aliases);
    };
    if (const Node* write = firstWriteOf(findCopyHazards(*aliases, becomesCopy))) {
      throw Refusal("it writes to a tensor that has another name on some paths only; clone the tensor first", write,
                    Refusal::Cure::Unrolling);
    }
    WriteRemover(*aliases).visit(graph.block(), contents);
    for (const Aliases::Write& write : aliases->tensorWrites()) write.node->destroy();
  }
  // The two now differ only in that a view needs certain strides.
  for (Node* node : allNodes(graph.block())) {
    if (node->kind() != aten::view) continue;
    node->replaceWithNewSymbol(aten::reshape);
    node->destroy();
  }
  std::vector<size_t> written;
  for (Value* input : graph.inputs()) {
    if (!contents.contains(input)) continue;
    written.push_back(input->offset());
    graph.registerOutput(contents.at(input));
  }
  return written;
}

}  // namespace cfopt
