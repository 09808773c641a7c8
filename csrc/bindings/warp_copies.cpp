#include "../api/warp_copies.h"

#include "binding.h"

namespace sanain {
namespace {

Warp warp_call(const Arrays& data, const Array& x, const Array& scale, bool reflect) {
  return {Index(scale.shape(0)), Index(x.shape(0)), Index(x.shape(1)), int(x.ndim() - 2),
          spatial(x), data(x), data(scale), reflect};
}

void warp(Array x, Array scale, Array copies, int threads, bool reflect) {
  const Arrays data(x);
  nb::gil_scoped_release released;
  SANAIN_PICK(warp_copies, data.doubles())(
      warp_call(data, x, scale, reflect), data.fresh(copies), threads);
}

void warp_backward(Array x, Array scale, Array grad, Array x_grad, Array scale_grad, int threads,
                   bool reflect) {
  const Arrays data(x);
  nb::gil_scoped_release released;
  SANAIN_PICK(warp_copies_backward, data.doubles())(
      warp_call(data, x, scale, reflect), data(grad), data(x_grad),
      data(scale_grad), threads);
}

#ifdef SANAIN_CUDA
void cuda_warp(Array x, Array scale, Array copies, std::uintptr_t stream, bool reflect) {
  const Arrays data(x, nb::device::cuda::value);
  cuda::warp(warp_call(data, x, scale, reflect), data(copies),
             {x.device_id(), stream, data.doubles()});
}

void cuda_warp_backward(Array x, Array scale, Array grad, Array x_grad, Array scale_parts,
                        std::uintptr_t stream, bool reflect) {
  const Arrays data(x, nb::device::cuda::value);
  cuda::warp_backward(warp_call(data, x, scale, reflect), data(grad), data(x_grad),
                      data(scale_parts), scale_parts.is_valid() ? scale_parts.shape(2) : 0,
                      {x.device_id(), stream, data.doubles()});
}
#endif

const Binding binding([](nb::module_& module) {
  define(module, "warp", warp);
  define(module, "warp_backward", warp_backward);
#ifdef SANAIN_CUDA
  define(module, "cuda_warp", cuda_warp);
  define(module, "cuda_warp_backward", cuda_warp_backward);
#endif
});

}  // namespace
}  // namespace sanain
