#include "api/machine_code.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#endif

namespace sanain {
namespace {

std::atomic<bool> wanted{true};

#ifdef _WIN32
void* map_writable(std::size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

bool make_executable(void* memory, std::size_t bytes) {
  DWORD before;
  return VirtualProtect(memory, bytes, PAGE_EXECUTE_READ, &before) &&
         FlushInstructionCache(GetCurrentProcess(), memory, bytes);
}

void unmap(void* memory, std::size_t) { VirtualFree(memory, 0, MEM_RELEASE); }
#else
void* map_writable(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

bool make_executable(void* memory, std::size_t bytes) {
  return mprotect(memory, bytes, PROT_READ | PROT_EXEC) == 0;
}

void unmap(void* memory, std::size_t bytes) { munmap(memory, bytes); }
#endif

}  // namespace

void use_machine_code(bool use) { wanted = use; }

// The memory is never writable and executable at once.
Code MachineCode::load(const std::vector<std::uint8_t>& bytes, std::vector<float> constants) {
  void* memory = map_writable(bytes.size());
  if (!memory) return nullptr;
  const Code code(new MachineCode(memory, bytes.size(), std::move(constants)));
  std::memcpy(memory, bytes.data(), bytes.size());
  return make_executable(memory, bytes.size()) ? code : nullptr;
}

MachineCode::~MachineCode() { unmap(memory_, bytes_); }

Code CodeCache::get(const std::vector<Index>& key, const std::function<Code()>& make) {
  constexpr std::size_t kMost = 256;
  if (!wanted) return nullptr;
  const std::lock_guard held(lock_);
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  if (entries_.size() == kMost) entries_.clear();
  return entries_.emplace(key, make()).first->second;
}

Index CodeCache::functions() {
  const std::lock_guard held(lock_);
  return std::count_if(entries_.begin(), entries_.end(),
                       [](const auto& entry) { return entry.second != nullptr; });
}

}  // namespace sanain
