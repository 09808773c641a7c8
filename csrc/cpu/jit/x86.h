// Compiles a Program for AVX-512 or AVX2. Where no code is returned, as on every other processor,
// the caller loops over its tables instead.
#pragma once

#include <climits>

#include "../../api/machine_code.h"
#include "program.h"

namespace sanain::SANAIN_VARIANT {

// The few instructions that a Program needs, as Intel's manual encodes them.
class Assembler {
 public:
  enum Pointer { rax = 0, rcx = 1, rdx = 2, rsp = 4, rsi = 6, rdi = 7, r8, r9, r10, r11 };
  // From the lowest byte up: the opcode, its map (0F, 0F 38, 0F 3A), its prefix (none, 66, F3, F2)
  // and its W bit.
  enum Opcode {
    kLoad = 0x110, kStore = 0x111, kXor = 0x157, kAdd = 0x158, kMultiply = 0x159,
    kSubtract = 0x15c, kBroadcast = 0x10218,
    kAddProduct = 0x102b8,   // to += first · second
    kMultiplyAdd = 0x10298,  // to = to · second + first
    kAlign = 0x10303, kNarrow = 0x30272, kPermuteHalves = 0x101028d
  };

  // A vector register, or memory.
  struct Operand {
    int base;
    bool memory = false;
    Index bytes = 0;
    bool scalar = false;  // only AVX-512 can compute with one
  };

  std::vector<std::uint8_t> bytes;

  // With a mask register, from 1 to 7, the lanes that it lacks become zero.
  void vector(Opcode opcode, int to, int first, const Operand& second, int mask = 0) {
    const int base = second.base;
    const int high = (~to & 8) << 4 | (~base & 16) << 2 | (~base & 8) << 2 | (opcode >> 8 & 3);
    const int middle = opcode >> 24 << 7 | (~first & 15) << 3 | 4 | (opcode >> 16 & 3);
    Index unit = 1;  // of a short displacement
    if (kVectorBytes == 64) {
      const bool spreads = second.scalar && opcode != kBroadcast;
      const int masking = mask ? 0x80 | mask : 0;
      emit({0x62, high | (~to & 16), middle, masking | 0x40 | spreads << 4 | (~first & 16) >> 1});
      unit = second.scalar ? 4 : 64;
    } else {
      emit({0xc4, high, middle});
    }
    const Index units = second.bytes / unit;
    const bool near = second.bytes % unit == 0 && -128 <= units && units < 128;
    const int mode = !second.memory ? 3 : near ? 1 : 2;
    emit({opcode, mode << 6 | (to & 7) << 3 | (base & 7)});
    if (!second.memory) return;
    if (base == rsp) emit({0x24});
    near ? emit({int(units)}) : emit32(second.bytes);
  }

  void immediate(int value) { emit({value}); }

  // Loads a mask register with the 16-bit mask of this number at r8.
  void load_mask(int to, int number) { emit({0xc4, 0xc1, 0x78, 0x90, 0x40 | to << 3, 2 * number}); }

  void add(Pointer to, Index amount) {
    emit({0x48 | to >> 3, 0x81, 0xc0 | (to & 7)}), emit32(amount);
  }

  // A loop counts in r11. Returns where its body starts.
  std::size_t start_loop(Index count) {
    emit({0x41, 0xbb}), emit32(count);
    return bytes.size();
  }

  void end_loop(std::size_t start) {
    emit({0x41, 0xff, 0xcb, 0x0f, 0x85});  // dec r11d; jnz
    emit32(Index(start) - Index(bytes.size()) - 4);
  }

  // to = rdi + rcx · step
  void point(int to, Index step) {
    emit({0x48 | (to & 8) >> 1, 0x69, 0xc0 | (to & 7) << 3 | rcx}), emit32(step);
    emit({0x48 | (to & 8) >> 3, 0x01, 0xc0 | rdi << 3 | (to & 7)});
  }

  // Wraps the code in a function with so many aligned bytes at rsp.
  std::vector<std::uint8_t> function(Index frame) const {
    Assembler whole;
    whole.emit({0xf3, 0x0f, 0x1e, 0xfa});  // endbr64
    if (frame) {  // push rbp; mov rbp, rsp; and rsp, -64; sub rsp, frame
      whole.emit({0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xe4, 0xc0, 0x48, 0x81, 0xec});
      whole.emit32(frame);
      // Windows grows a stack only if its pages are touched in order: test [rsp + at], eax
      for (Index at = frame; frame > 2048 && at > 0; at -= 4096)
        whole.emit({0x85, 0x84, 0x24}), whole.emit32(at);
    }
    whole.bytes.insert(whole.bytes.end(), bytes.begin(), bytes.end());
    if (frame) whole.emit({0xc9});  // leave
    whole.emit({0xc3});             // ret
    return whole.bytes;
  }

 private:
  void emit(std::initializer_list<int> values) {
    for (int value : values) bytes.push_back(std::uint8_t(value));
  }
  void emit32(Index value) {
    for (int shift = 0; shift < 32; shift += 8) bytes.push_back(std::uint8_t(value >> shift));
  }
};

// Gives the values registers. When none is free, the one that is needed last gives way.
class Compiler {
 public:
  static Code compile(const Program& program) {
    constexpr std::size_t kMostSteps = 1 << 15;  // longer code would not stay in the L2 cache
    constexpr Index kMostOffset = INT_MAX / sizeof(real), kMostFrame = 32 << 10;
    if (program.steps().size() > kMostSteps) return nullptr;
    for (const Step& step : program.steps())
      if (std::abs(step.offset) > kMostOffset || step.slot_step > kMostOffset) return nullptr;
    const Compiler compiler(program.steps());
    if (compiler.frame_ > kMostFrame) return nullptr;
    return MachineCode::load(compiler.code_.function(compiler.frame_), program.constants());
  }

 private:
  using Op = Program::Op;
  using Step = Program::Step;
  using Value = int;  // the number of the step that makes it
  using Operand = Assembler::Operand;
  static constexpr int kNone = Program::kNone, kNever = INT_MAX;

  struct State {
    std::vector<int> uses;  // the steps yet to read it, last first
    int held = kNone;       // its register
    Index spilled = kNone;  // its place on the stack
  };

  explicit Compiler(const std::vector<Step>& steps) : steps_(steps), states_(steps.size()) {
    std::fill_n(owners_, kRegisters, kNone);
    masks_.fill(kNone);
    const auto counts = [&](int i) {
      return (Op::store <= steps[i].op && steps[i].op <= Op::end_loop) || next_use(i) != kNever;
    };
    for (int i = int(steps.size()) - 1; i >= 0; --i)
      for (Value value : {steps[i].a, steps[i].b, steps[i].c})
        if (value != kNone && counts(i)) states_[value].uses.push_back(i);
    for (now_ = 0; now_ < int(steps.size()); ++now_)
      if (counts(now_) && !is_stored(now_)) emit(steps[now_]);
  }

  bool is_stored(Value value) const { return steps_[value].op <= Op::table; }

  int next_use(Value value, std::size_t skipped = 0) const {
    const std::vector<int>& uses = states_[value].uses;
    return uses.size() > skipped ? uses.rbegin()[skipped] : kNever;
  }

  Operand memory_of(Value value) const {
    const Step& step = steps_[value];
    const Index bytes = step.offset * sizeof(real);
    if (step.op == Op::load) return {Assembler::rsi, true, bytes};
    if (is_stored(value)) return {Assembler::rdx, true, bytes, step.op == Op::constant};
    return {Assembler::rsp, true, states_[value].spilled};
  }

  int needed_at(int number) const {
    return owners_[number] == kNone ? kNever : next_use(owners_[number]);
  }

  int least_needed() const {
    int best = 0;
    for (int number = 1; number < kRegisters; ++number)
      if (needed_at(number) > needed_at(best)) best = number;
    return best;
  }

  int give_register(Value value) {
    const int number = least_needed();
    if (const Value owner = owners_[number]; owner != kNone) {
      State& state = states_[owner];
      state.held = kNone;
      if (!is_stored(owner) && state.spilled == kNone) {
        if (free_places_.empty()) free_places_.push_back(frame_), frame_ += kVectorBytes;
        state.spilled = free_places_.back(), free_places_.pop_back();
        code_.vector(Assembler::kStore, number, 0, memory_of(owner));
      }
    }
    owners_[number] = value;
    return states_[value].held = number;
  }

  int in_register(Value value) {
    if (states_[value].held == kNone) {
      const Operand from = memory_of(value);
      code_.vector(from.scalar ? Assembler::kBroadcast : Assembler::kLoad, give_register(value), 0,
                   from);
    }
    return states_[value].held;
  }

  // An operand that may be in memory. It is left there if a register would not keep it for long.
  Operand anywhere(Value value) {
    constexpr int kSoon = 64;  // a constant that is needed later than this would only push sums out
    const bool constant = steps_[value].op == Op::constant;
    const bool idle = next_use(value, 1) >= needed_at(least_needed()) ||
                      (constant && next_use(value, 3) > now_ + kSoon);
    const bool in_memory = states_[value].held == kNone && idle && (kVectorBytes == 64 || !constant);
    return in_memory ? memory_of(value) : Operand{in_register(value)};
  }

  void release(Value value) {
    State& state = states_[value];
    state.uses.pop_back();
    if (!state.uses.empty()) return;
    if (state.held != kNone) owners_[state.held] = kNone;
    if (state.spilled != kNone) free_places_.push_back(state.spilled);
  }

  // Returns the register that holds target + slot · slot_step. The last three such are kept.
  int target_pointer(Index slot_step) {
    constexpr int kPointers[] = {Assembler::rax, Assembler::r9, Assembler::r10};
    if (slot_step == 0) return Assembler::rdi;
    const auto found = std::find(slot_steps_.begin(), slot_steps_.end(), slot_step);
    std::size_t i = found - slot_steps_.begin();
    if (i == slot_steps_.size()) {
      i = pointers_made_++ % slot_steps_.size(), slot_steps_[i] = slot_step;
      code_.point(kPointers[i], slot_step * sizeof(real));
    }
    return kPointers[i];
  }

  // Returns the register that holds a step's mask, or 0. The last seven masks are kept.
  int mask_register(const Step& step) {
    if (step.mask == kNone) return 0;
    std::size_t i = std::find(masks_.begin(), masks_.end(), step.mask) - masks_.begin();
    if (i == masks_.size()) {
      i = masks_loaded_++ % masks_.size(), masks_[i] = step.mask;
      code_.load_mask(int(i) + 1, step.mask);
    }
    return int(i) + 1;
  }

  static Assembler::Opcode opcode_of(Op op) {
    switch (op) {
      case Op::add: return Assembler::kAdd;
      case Op::subtract: return Assembler::kSubtract;
      case Op::multiply: return Assembler::kMultiply;
      case Op::slide: return Assembler::kAlign;
      case Op::narrow: return Assembler::kNarrow;
      case Op::permute: return Assembler::kPermuteHalves;
      default: return Assembler::kLoad;
    }
  }

  // The instruction overwrites the sum or the term. If both are still needed, the sum is copied.
  void emit_multiply_add(const Step& step) {
    const int term = in_register(step.a), sum = in_register(step.c);
    const Operand factor = anywhere(step.b);
    const bool keeps_sum = next_use(step.c, 1) != kNever, keeps_term = next_use(step.a, 1) != kNever;
    const int to = !keeps_sum ? sum : !keeps_term ? term : give_register(now_);
    if (keeps_sum && keeps_term) code_.vector(Assembler::kLoad, to, 0, {sum});
    if (keeps_sum && !keeps_term) code_.vector(Assembler::kMultiplyAdd, to, sum, factor);
    else code_.vector(Assembler::kAddProduct, to, term, factor);
    release(step.a), release(step.b), release(step.c);
    owners_[to] = now_, states_[now_].held = to;
  }

  void advance(Index vectors) {
    code_.add(Assembler::rsi, vectors * kVectorBytes);
    code_.add(Assembler::rdi, vectors * kVectorBytes);
    code_.add(Assembler::r8, vectors * Program::kMasks * 2);
  }

  void emit_loop(const Step& step) {
    slot_steps_ = {}, masks_.fill(kNone);
    if (step.op == Op::start_loop) {
      loop_ = code_.start_loop(step.offset);
    } else {
      advance(1), code_.end_loop(loop_), advance(-step.offset);
    }
  }

  void emit(const Step& step) {
    if (step.op == Op::start_loop || step.op == Op::end_loop) return emit_loop(step);
    if (step.op == Op::zero) {
      const int to = give_register(now_);
      return code_.vector(Assembler::kXor, to, to, {to});
    }
    if (step.op == Op::multiply_add) return emit_multiply_add(step);
    const int first = step.a == kNone ? 0 : in_register(step.a);
    if (step.op == Op::store) {
      const Operand to{target_pointer(step.slot_step), true, step.offset * Index(sizeof(real))};
      code_.vector(Assembler::kStore, first, 0, to);
      return release(step.a);
    }
    const Operand second = anywhere(step.b);
    // Taking a register may spill another value, which must not land on an operand's place.
    int to = second.memory ? give_register(now_) : kNone;
    if (step.a != kNone) release(step.a);
    release(step.b);
    if (to == kNone) to = give_register(now_);
    code_.vector(opcode_of(step.op), to, first, second, mask_register(step));
    if (step.op == Op::slide) code_.immediate(int(step.offset));
  }

  const std::vector<Step>& steps_;
  std::vector<State> states_;
  Value owners_[kRegisters];
  std::vector<Index> free_places_;
  std::array<Index, 3> slot_steps_{};
  std::array<int, 7> masks_;
  std::size_t pointers_made_ = 0, masks_loaded_ = 0, loop_ = 0;
  Index frame_ = 0;
  int now_ = 0;
  Assembler code_;
};

// Returns the code of the Program that write(program) fills. `key` names it in the cache.
template <typename Write>
Code compiled([[maybe_unused]] CodeCache& cache, [[maybe_unused]] std::vector<Index> key,
              [[maybe_unused]] Write write) {
#ifdef __AVX2__
  key.push_back(kVectorBytes);
  return cache.get(key, [&] {
    Program program;
    write(program);
    return Compiler::compile(program);
  });
#else
  return nullptr;
#endif
}

}  // namespace sanain::SANAIN_VARIANT
