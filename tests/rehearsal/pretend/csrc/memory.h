// Device memory, which is the host's. As on a GPU, a graph holds addresses and keeps no tensor
// alive. What is allocated during a capture comes from the graph's pool, and goes back to that.
#pragma once

#include <c10/core/Allocator.h>

#include <cstring>
#include <map>
#include <mutex>
#include <string>

namespace pretend {

constexpr int kDevices = 2;
constexpr size_t kAlignment = 512;

inline thread_local c10::DeviceIndex this_device = 0;
inline thread_local int64_t this_stream[kDevices] = {};

struct Block {
  size_t bytes;
  int64_t serial;  // tells it from a later block at the same address
  int64_t pool;    // 0 for none
  bool in_use;
};

struct Capture {
  int64_t pool, stream;
  std::map<char*, int64_t> serials;       // of the blocks that the graph needs
  std::map<char*, std::string> contents;  // what they held when the capture began
};

inline Capture* capture = nullptr;

class Memory : public c10::Allocator {
 public:
  int filling = 0xff;  // of new memory: NaN in every floating type
  int64_t used = 0, peak = 0, limit = int64_t(1) << 34;

  c10::DataPtr allocate(size_t bytes) override {
    const c10::Device device(c10::kCUDA, this_device);
    if (bytes == 0) return {nullptr, device};
    const std::lock_guard lock(mutex_);
    char* start = capture ? spare(capture->pool, bytes) : nullptr;
    if (!start) {
      TORCH_CHECK_WITH(OutOfMemoryError, used + int64_t(bytes) <= limit, "CUDA out of memory");
      start = static_cast<char*>(aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment));
      std::memset(start, filling, bytes);
      blocks_[start] = {bytes, ++serials_, capture ? capture->pool : 0};
      peak = std::max(peak, used += bytes);
    }
    blocks_[start].in_use = true;
    return {start, start, give_back, device};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  // Returns the start and size of the block that holds an address, or nothing.
  std::pair<char*, size_t> around(char* address) {
    const std::lock_guard lock(mutex_);
    auto found = blocks_.upper_bound(address);
    if (found == blocks_.begin()) return {};
    --found;
    if (address >= found->first + found->second.bytes) return {};
    return {found->first, found->second.bytes};
  }

  // Notes that the graph which is being captured needs this address.
  void need(char* address) {
    const std::lock_guard lock(mutex_);
    const auto [start, bytes] = around(address);
    if (start && capture->serials.try_emplace(start, blocks_[start].serial).second)
      capture->contents[start].assign(start, bytes);
  }

  bool holds(char* start, int64_t serial) {
    const std::lock_guard lock(mutex_);
    return blocks_.count(start) && blocks_[start].serial == serial;
  }

  void join(int64_t pool) {
    const std::lock_guard lock(mutex_);
    ++graphs_[pool];
  }

  void leave(int64_t pool) {
    const std::lock_guard lock(mutex_);
    if (--graphs_[pool] > 0) return;
    for (auto next = blocks_.begin(); next != blocks_.end();) {
      const auto& [start, block] = *next++;
      if (block.pool == pool && !block.in_use) release(start);
    }
  }

 private:
  static void give_back(void* start);

  char* spare(int64_t pool, size_t bytes) {
    for (const auto& [start, block] : blocks_)
      if (block.pool == pool && block.bytes == bytes && !block.in_use) return start;
    return nullptr;
  }

  void release(char* start) {
    used -= blocks_[start].bytes;
    blocks_.erase(start);
    free(start);
  }

  std::recursive_mutex mutex_;
  std::map<char*, Block> blocks_;
  std::map<int64_t, int> graphs_;  // how many share each pool
  int64_t serials_ = 0;
};

inline Memory& memory() {
  static Memory* const kept = new Memory;  // tensors may be freed after static objects are
  return *kept;
}

inline void Memory::give_back(void* start) {
  Memory& self = memory();
  const std::lock_guard lock(self.mutex_);
  Block& block = self.blocks_[static_cast<char*>(start)];
  block.in_use = false;
  if (self.graphs_[block.pool] == 0) self.release(static_cast<char*>(start));
}

}  // namespace pretend
