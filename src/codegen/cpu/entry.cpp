#include "codegen/cpu/entry.h"

#include <llvm/IR/Dominators.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include "codegen/cpu/control.h"
#include "codegen/cpu/queue.h"
#include "codegen/cpu/vectoriser.h"
#include "codegen/target.h"

namespace cfopt::codegen {
namespace {

using kernel::Instruction;
using kernel::Op;
using kernel::Type;

constexpr size_t kMostSetupValuesInRegisters = 12;

/// Runs the setup once, and then feeds samples to the lanes until the launch has none left.
class EntryEmitter {
 public:
  EntryEmitter(IrBuilder& ir, const Plan& plan)
      : ir_(ir),
        plan_(plan),
        kernel_(plan.kernel),
        facts_(plan.shape.spreadsElements ? kernel::BatchFacts(kernel_, kernel::BatchFacts::OneSample())
                                          : kernel::BatchFacts(kernel_, plan.packedLoop)),
        setup_(kernel::Uniformity(kernel_, facts_.definitions, facts_.packedLoop).findSetup()),
        layouts_(chooseLayouts(facts_, plan.shape.holdsOneSample())),
        lanes_(ir, plan.shape),
        frame_(lanes_),
        memory_(lanes_, frame_, kernel_.buffers, layouts_),
        vectoriser_(facts_, lanes_, frame_, memory_),
        width_(ir.getInt64(plan.shape.samples())),
        next_(newCounter("next")),
        end_(newCounter("end")),
        queued_(newCounter("queued")) {}

  void run() {
    vectoriser_.setSamples({.ids = lanes_.integer(Type::I32, 0)}, {ir_.getTrue()});
    for (const Instruction& instruction : kernel_.body.instructions) {
      if (setup_.contains(&instruction)) vectoriser_.emit(instruction);
    }
    if (const auto shared = setupResults(kernel_, setup_); shared.size() > kMostSetupValuesInRegisters) {
      for (const kernel::Value value : shared) vectoriser_.leaveInMemory(value);
      // Or LLVM would move the arithmetic away from those loads, and spill all that they give.
      keepInstructionOrder(*ir_.GetInsertBlock()->getModule());
    }
    memory_.beginSums();
    emitDoWhile(ir_, "samples", {},
                [&](Bundle&) { return facts_.packedLoop != nullptr ? emitPackedStep() : emitPlainStep(); });
    memory_.endSums();
    frame_.finish();
  }

 private:
  llvm::Value* newCounter(const char* name) {
    llvm::Value* counter = emitLocal(ir_, ir_.getInt64Ty(), name);
    ir_.CreateStore(ir_.getInt64(0), counter);
    return counter;
  }
  llvm::Value* read(llvm::Value* counter) { return ir_.CreateLoad(ir_.getInt64Ty(), counter); }
  llvm::Value* lesser(llvm::Value* a, llvm::Value* b) { return ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, a, b); }

  /// The mask of the first `count` lanes, of which there is at least one.
  Wide firstLanes(llvm::Value* count) {
    if (plan_.shape.holdsOneSample()) return {ir_.getTrue()};
    return lanes_.apply(Op::Lt, Type::I32, {lanes_.numbers(), lanes_.cast({count}, Type::I64, Type::I32)});
  }

  /// Takes a new chunk if this one is used up. Gives whether there is a sample to start.
  llvm::Value* hasFreshSamples() {
    const auto takeChunk = [&] {
      llvm::Value* chunk = read(frame_.control(offsetof(Control, chunk)));
      llvm::Value* first = ir_.CreateAtomicRMW(llvm::AtomicRMWInst::Add, frame_.control(offsetof(Control, next)), chunk,
                                               llvm::Align(8), llvm::AtomicOrdering::Monotonic);
      ir_.CreateStore(first, next_);
      ir_.CreateStore(lesser(ir_.CreateAdd(first, chunk), read(frame_.control(offsetof(Control, samples)))), end_);
      frame_.spend(ir_.getInt64(Frame::kPollPeriod));
    };
    emitIf(ir_, ir_.CreateICmpSGE(read(next_), read(end_)), "chunk", takeChunk, Odds::Rare);
    return ir_.CreateICmpSLT(read(next_), frame_.loadStop());
  }

  /// Loads the next samples into the lanes.
  std::pair<Samples, Wide> startSamples() {
    llvm::Value *first = read(next_), *left = ir_.CreateSub(read(end_), first);
    ir_.CreateStore(ir_.CreateAdd(first, width_), next_);
    const Wide numbers = plan_.shape.holdsOneSample() ? lanes_.integer(Type::I32, 0) : lanes_.numbers();
    const Samples samples{lanes_.apply(Op::Add, Type::I32, {numbers, lanes_.cast({first}, Type::I64, Type::I32)}),
                          first, ir_.CreateICmpSGE(left, width_), lesser(left, width_)};
    const Wide mask = firstLanes(left);
    memory_.fill(samples, mask);
    vectoriser_.setSamples(samples, mask);
    return {samples, mask};
  }

  void emitTopLevel(const Instruction* begin, const Instruction* end) {
    for (const Instruction& instruction : std::span(begin, end)) {
      if (!setup_.contains(&instruction)) vectoriser_.emit(instruction);
    }
  }
  const Instruction* bodyBegin() const { return kernel_.body.instructions.data(); }
  const Instruction* bodyEnd() const { return bodyBegin() + kernel_.body.instructions.size(); }

  /// Whether lanes without a sample can run on the zeros in their rows, which saves a mask in every branch.
  bool toleratesEmptyLanes() const {
    bool tolerates = !plan_.shape.holdsOneSample();
    forEachInstruction(kernel_.body, [&](const Instruction& instruction) {
      if (isAccess(instruction)) {
        const int buffer = bufferOf(instruction);
        tolerates &= !facts_.uniformity.varies(instruction.operands[0]) &&
                     kernel_.buffers[buffer].role != kernel::Buffer::Role::Sum &&
                     (layouts_[buffer].place == Layout::Place::Rows || !facts_.uniformity.bufferVaries(buffer));
      } else {
        // Zeros might take a side that no sample does, so it must be short.
        const bool isShortBranch = instruction.op == Op::If && !contains(instruction, Op::Loop);
        tolerates &= isPure(instruction.op) || isShortBranch || facts_.definitions.fixedTrips(instruction);
      }
    });
    return tolerates;
  }

  llvm::Value* emitPlainStep() {
    llvm::Value* hasWork = hasFreshSamples();
    const auto work = [&] {
      const auto [samples, mask] = startSamples();
      if (toleratesEmptyLanes()) vectoriser_.setSamples(samples, lanes_.spread({ir_.getTrue()}));
      emitTopLevel(bodyBegin(), bodyEnd());
      memory_.flush(samples, mask);
    };
    emitIf(ir_, hasWork, "work", work, Odds::Likely);
    return hasWork;
  }

  /// The lanes as they enter a round of the packed loop.
  struct Crew {
    Samples samples;
    Wide present;
    LoopState state;
  };

  /// The places of what goes through the queue with a sample.
  std::vector<Wide*> belongings(Crew& crew, const Baggage& baggage) {
    const Instruction& loop = *facts_.packedLoop;
    const auto isUsed = [&](size_t parameter) {
      return facts_.definitions.useCount(loop.blocks[0].parameters[parameter]) > 0;
    };
    std::vector<Wide*> places{&crew.samples.ids};
    if (isUsed(0) || facts_.definitions.integerOf(loop.operands[0]) != kernel::kUnboundedTrips)
      places.push_back(&crew.state.tripsDone);
    for (size_t i = 0; i < crew.state.carried.size(); ++i) {
      if (isUsed(i + 1)) places.push_back(&crew.state.carried[i]);  // The next trip replaces the others.
    }
    for (const kernel::Value value : baggage.values) {
      if (vectoriser_.isVarying(value)) places.push_back(&vectoriser_.valueOf(value));
    }
    return places;
  }

  Bundle flatten(const Crew& crew, const Baggage& baggage) {
    Bundle flat = crew.state.flatten();
    for (const kernel::Value value : baggage.values) flat.push_back(vectoriser_.valueOf(value));
    flat.insert(flat.end(), {crew.samples.ids, {crew.samples.first}, {crew.samples.isRun}, crew.present});
    return flat;
  }

  void unflatten(const Bundle& flat, Crew& crew, const Baggage& baggage) {
    auto next = crew.state.unflatten(flat);
    for (const kernel::Value value : baggage.values) vectoriser_.valueOf(value) = *next++;
    crew.samples = {.ids = next[0], .first = next[1][0], .isRun = next[2][0]};
    crew.present = next[3];
  }

  /// Fills the lanes from the queue if it has enough, or if nothing else is left, and else with new samples.
  llvm::Value* emitPackedStep() {
    llvm::Value* isShort = ir_.CreateICmpSLT(read(queued_), width_);
    llvm::Value* isFresh = emitIfElse(
        ir_, isShort, "short", [&] { return Bundle{{hasFreshSamples()}}; },
        [&] { return Bundle{{ir_.getFalse()}}; })[0][0];
    llvm::Value* hasWork = ir_.CreateOr(isFresh, ir_.CreateIsNotNull(read(queued_)));
    // The last few samples have nothing to wait for.
    llvm::Value* isLast = ir_.CreateAnd(isShort, ir_.CreateNot(isFresh));
    llvm::Value* waste = ir_.CreateSelect(isLast, ir_.getInt64(INT64_MAX), ir_.getInt64(plan_.toleratedWaste));
    emitIf(ir_, hasWork, "work", [&] { emitPackedRound(isFresh, waste); }, Odds::Likely);
    return hasWork;
  }

  void emitPackedRound(llvm::Value* isFresh, llvm::Value* toleratedWaste) {
    Baggage baggage = findBaggage(facts_, layouts_);
    std::erase_if(baggage.values, [&](kernel::Value value) { return setup_.contains(facts_.definitions.of(value)); });
    Crew crew;
    std::optional<SurvivorQueue> queue;
    std::map<kernel::Value, llvm::AllocaInst*> uniformBaggage;  // The same for every sample, so it needs no queue.
    const auto contents = [&] {
      Bundle values;
      for (const Wide* place : belongings(crew, baggage)) values.push_back(*place);
      return values;
    };

    const auto start = [&] {
      std::tie(crew.samples, crew.present) = startSamples();
      vectoriser_.setOthersWait(ir_.CreateIsNotNull(read(queued_)));
      emitTopLevel(bodyBegin(), facts_.packedLoop);
      vectoriser_.setOthersWait(nullptr);
      crew.state = vectoriser_.startLoop(*facts_.packedLoop, true);
      for (const kernel::Value value : baggage.values) {
        if (vectoriser_.isVarying(value)) continue;
        llvm::Value* scalar = vectoriser_.valueOf(value)[0];
        ir_.CreateStore(scalar, uniformBaggage[value] = emitLocal(ir_, scalar->getType(), "uniform"));
      }
      queue.emplace(lanes_, frame_, memory_, contents(), baggage.buffers);
      return flatten(crew, baggage);
    };
    const auto resume = [&] {
      llvm::Value *count = lesser(read(queued_), width_), *position = ir_.CreateSub(read(queued_), count);
      ir_.CreateStore(position, queued_);
      for (Wide& carried : crew.state.carried) carried = Lanes::zeroLike(carried);
      for (const auto& [place, value] : llvm::zip_equal(belongings(crew, baggage), queue->pop(position)))
        *place = value;
      for (const auto& [value, local] : uniformBaggage)
        vectoriser_.valueOf(value) = {ir_.CreateLoad(local->getAllocatedType(), local)};
      crew.samples.first = ir_.getInt64(0);
      crew.samples.isRun = ir_.getFalse();
      crew.state.live = crew.present = firstLanes(count);
      return flatten(crew, baggage);
    };
    unflatten(emitIfElse(ir_, isFresh, "fresh", start, resume), crew, baggage);

    vectoriser_.setSamples(crew.samples, crew.present);
    const auto round = [&] { return vectoriser_.emitRound(*facts_.packedLoop, crew.state, toleratedWaste).flatten(); };
    crew.state.unflatten(emitIfElse(
        ir_, lanes_.any(crew.state.live), "enter", round, [&] { return crew.state.flatten(); }, Odds::Likely));

    emitIf(ir_, lanes_.any(crew.state.live), "survivors", [&] {
      queue->push(read(queued_), contents(), crew.state.live);
      ir_.CreateStore(ir_.CreateAdd(read(queued_), lanes_.count(crew.state.live)), queued_);
    });
    const Wide finished = lanes_.both(crew.present, lanes_.negation(crew.state.live));
    emitIf(
        ir_, lanes_.any(finished), "finished",
        [&] {
          vectoriser_.setSamples(crew.samples, finished);
          vectoriser_.bindResults(*facts_.packedLoop, crew.state);
          emitTopLevel(facts_.packedLoop + 1, bodyEnd());
          memory_.flush(crew.samples, finished);
        },
        Odds::Likely);
  }

  IrBuilder& ir_;
  const Plan& plan_;
  const kernel::Kernel& kernel_;
  kernel::BatchFacts facts_;
  std::set<const Instruction*> setup_;
  std::vector<Layout> layouts_;
  Lanes lanes_;
  Frame frame_;
  Memory memory_;
  Vectoriser vectoriser_;
  llvm::Value *width_, *next_, *end_, *queued_;
};

void promoteLocals(llvm::Function& function) {
  std::vector<llvm::AllocaInst*> locals;
  for (llvm::Instruction& instruction : function.getEntryBlock()) {
    auto* local = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (local != nullptr && llvm::isAllocaPromotable(local)) locals.push_back(local);
  }
  llvm::DominatorTree dominators(function);
  llvm::PromoteMemToReg(locals, dominators);
}

}  // namespace

llvm::Function* emitEntry(llvm::Module& module, const Plan& plan) {
  IrBuilder ir(module.getContext());
  llvm::Function* entry =
      beginFunction(ir, module, kEntryName, ir.getVoidTy(), {ir.getPtrTy(), ir.getPtrTy(), ir.getPtrTy()});
  entry->addFnAttr("prefer-vector-width", "512");
  entry->addFnAttr("probe-stack", "inline-asm");
  // Its scheduler keeps to the order given. The one for Zen runs far ahead, and spills.
  entry->addFnAttr("tune-cpu", "generic");
  if (plan.keepsOrder) keepInstructionOrder(module);
  EntryEmitter(ir, plan).run();
  promoteLocals(*entry);
  return entry;
}

}  // namespace cfopt::codegen
