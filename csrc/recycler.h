// The recycler keeps the memory of large results for reuse. malloc would hand such blocks back to
// the system, which zeroes them again on every step: a tenth of a narrow network's time.
#pragma once

#include <cstddef>

namespace sanain::recycler {

// Returns null if memory runs out, and on systems other than Linux. Callers must hold the GIL.
void* take(std::size_t bytes);
void give_back(void* data) noexcept;

}  // namespace sanain::recycler
