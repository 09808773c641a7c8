// Threads of our own, in standard C++. Any thread may call, and so may a forked child.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace sanain {

// So many bytes keep two threads' variables out of one cache line, on Apple's cores too.
constexpr std::size_t kApart = 128;

namespace thread_pool {

// Says whether it found anything to do. It must not throw.
using Work = bool (*)(void* data, int worker);

// Calls work(data, 0), and offers the numbers from 1 to workers - 1 to helper threads. An offer
// that has not been taken when that call returns is withdrawn, so no one waits for a slow starter.
void run(int workers, Work work, void* data);

// For each helper thread, the number of runs in which it found something to do.
std::vector<std::uint64_t> loops_of_helpers();

}  // namespace thread_pool
}  // namespace sanain
