// How a kernel's loop reaches the threads. Kernels call `parallel_for`, in cpu/simd/parallel.h.
#pragma once

#include "common.h"

namespace sanain {

// Runs the items [first, end) of a loop's `body`.
using RunItems = void (*)(void* body, int worker, Index first, Index end);

void run_loop(Index count, int threads, RunItems run, void* body);

}  // namespace sanain
