// Whose threads run the kernels' loops.
//
// On Linux they are torch's, which are libgomp's: a second set would spin on the cores that the
// first one needs. Anywhere else they are our own, from thread_pool.h.
#pragma once

namespace sanain {

bool uses_own_threads();

// For the tests. A build without libgomp keeps its own threads.
void use_own_threads(bool own);

}  // namespace sanain
