// The recycler never holds more than was once in use at the same time. What lies idle is marked
// so that the system can reclaim it when memory runs short.
#include "recycler.h"

#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__)

#include <sys/mman.h>

#include <cstdint>
#include <map>
#include <utility>

namespace sanain::recycler {
namespace {

constexpr std::size_t kPage = 2 << 20;  // the size of a huge page
using Blocks = std::map<char*, std::size_t>;

// Never destroyed, since a tensor may outlive this module's statics.
Blocks& idle = *new Blocks;
Blocks& in_use = *new Blocks;

// Takes the last page off an idle block.
char* idle_page() {
  auto& [start, size] = *idle.begin();
  char* const page = start + (size -= kPage);
  if (size == 0) idle.erase(idle.begin());
  return page;
}

// Maps a new block and moves idle pages into it, which the system then need not zero. They move
// one at a time, since one mremap cannot span several of the system's mappings, and a block may.
char* map_new(std::size_t bytes) {
  static bool moves = true;
  void* mapped =
      mmap(nullptr, bytes + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(mapped) % kPage;
  char* const start = static_cast<char*>(mapped) + before;
  if (before) munmap(mapped, before);
  munmap(start + bytes, kPage - before);
  madvise(start, bytes, MADV_HUGEPAGE);
  for (std::size_t at = 0; at < bytes && !idle.empty(); at += kPage) {
    char *const page = idle_page(), *const to = start + at;
    if (moves && mremap(page, kPage, kPage, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to) continue;
    munmap(page, kPage);
    if (!std::exchange(moves, false)) continue;
    munmap(start, at), munmap(to + kPage, bytes - at - kPage);  // the page at `to` may be gone
    return map_new(bytes);
  }
  return start;
}

void join_next(Blocks::iterator block) {
  const auto next = std::next(block);
  if (next == idle.end() || block->first + block->second != next->first) return;
  block->second += next->second;
  idle.erase(next);
}

}  // namespace

void* take(std::size_t bytes) {
  bytes = (bytes + kPage - 1) / kPage * kPage;
  auto best = idle.end();
  for (auto block = idle.begin(); block != idle.end(); ++block)
    if (block->second >= bytes && (best == idle.end() || block->second < best->second)) best = block;
  char* const start = best == idle.end() ? map_new(bytes) : best->first + (best->second -= bytes);
  if (best != idle.end() && best->second == 0) idle.erase(best);
  if (start) in_use[start] = bytes;
  return start;
}

void give_back(void* data) noexcept {
  const auto block = idle.insert(in_use.extract(static_cast<char*>(data))).position;
  madvise(data, block->second, MADV_FREE);
  join_next(block);
  if (block != idle.begin()) join_next(std::prev(block));
}

}  // namespace sanain::recycler

#else

void* sanain::recycler::take(std::size_t) { return nullptr; }
void sanain::recycler::give_back(void*) noexcept {}

#endif
