// Functions that the kernels write for themselves at run time, on x86-64.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "common.h"

namespace sanain {

class MachineCode {
 public:
  // Returns null if the system refuses to run it.
  static std::shared_ptr<const MachineCode> load(const std::vector<std::uint8_t>& bytes,
                                                 std::vector<float> constants);
  MachineCode(const MachineCode&) = delete;
  ~MachineCode();

  void operator()(void* to, const void* from, Index slot = 0, const void* masks = nullptr) const {
#ifdef _WIN64
    // The code follows System V's convention. The compiler saves what Windows wants kept.
    using Function =
        void(__attribute__((sysv_abi)) *)(void*, const void*, const float*, Index, const void*);
#else
    using Function = void (*)(void*, const void*, const float*, Index, const void*);
#endif
    reinterpret_cast<Function>(memory_)(to, from, constants_.data(), slot, masks);
  }

 private:
  MachineCode(void* memory, std::size_t bytes, std::vector<float> constants)
      : memory_(memory), bytes_(bytes), constants_(std::move(constants)) {}

  void* const memory_;
  const std::size_t bytes_;
  const std::vector<float> constants_;
};

using Code = std::shared_ptr<const MachineCode>;

// Keeps a bounded number of functions, for any thread.
class CodeCache {
 public:
  // Returns null if `make` does, or while `use_machine_code` has turned them off.
  Code get(const std::vector<Index>& key, const std::function<Code()>& make);
  Index functions();

 private:
  std::mutex lock_;
  std::map<std::vector<Index>, Code> entries_;
};

void use_machine_code(bool use);

}  // namespace sanain
