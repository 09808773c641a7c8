#include "api/machine_code.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>

namespace sanain {
namespace {

std::atomic<bool> wanted{true};

}  // namespace

void use_machine_code(bool use) { wanted = use; }

// The memory is never writable and executable at once.
Code MachineCode::load(const std::vector<std::uint8_t>& bytes, std::vector<float> constants) {
  void* memory =
      mmap(nullptr, bytes.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  const Code code(new MachineCode(memory, bytes.size(), std::move(constants)));
  std::memcpy(memory, bytes.data(), bytes.size());
  return mprotect(memory, bytes.size(), PROT_READ | PROT_EXEC) == 0 ? code : nullptr;
}

MachineCode::~MachineCode() { munmap(memory_, bytes_); }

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
