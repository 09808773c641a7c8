// Memory for large results, kept for reuse. malloc hands such blocks back to the system, which
// then zeroes them again on every step: a tenth of a narrow network's time.
#pragma once

#include <cstddef>

namespace sanain::pool {

// Returns null where there is no pool, or no memory. Callers hold the GIL, which guards the pool.
void* take(std::size_t bytes);
void give_back(void* data) noexcept;

}  // namespace sanain::pool
