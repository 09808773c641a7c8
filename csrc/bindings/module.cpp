// The module sanain_fast._native. Each op's functions come from a file beside this one.
#include "../recycler.h"
#include "../thread_pool.h"
#include "../threads.h"
#include "binding.h"

namespace sanain {
namespace {

// Returns a tensor of bfloat16, float or double in recycled memory, or None.
nb::object recycled(const std::vector<std::size_t>& shape, std::size_t item_bytes) {
  std::size_t bytes = item_bytes;
  for (std::size_t size : shape) bytes *= size;
  void* data = recycler::take(bytes);
  if (!data) return nb::none();
  const nb::capsule owner(data, recycler::give_back);
  const auto type = item_bytes == 2   ? kBfloat16
                    : item_bytes == 4 ? nb::dtype<float>()
                                      : nb::dtype<double>();
  return nb::cast(nb::ndarray<nb::pytorch>(data, shape.size(), shape.data(), owner, nullptr, type));
}

}  // namespace
}  // namespace sanain

NB_MODULE(_native, module) {
  using namespace sanain;
  nb::set_leak_warnings(false);  // cached forms live as long as the ops, which torch never frees
  for (const auto add : Binding::all()) add(module);
  module.def("instruction_sets", instruction_sets);
  module.def("instruction_set", instruction_set);
  module.def("use_instruction_set", use_instruction_set);
  module.def("takes_half_products", takes_half_products);
  module.def("emulate_half_products", emulate_half_products);
  module.def("recycled", recycled);
  module.def("uses_own_threads", uses_own_threads);
  module.def("use_own_threads", use_own_threads);
  module.def("loops_of_helpers", thread_pool::loops_of_helpers);
#ifdef SANAIN_CUDA
  module.attr("cuda_architectures") = SANAIN_CUDA;
#else
  module.attr("cuda_architectures") = "";
#endif
}
