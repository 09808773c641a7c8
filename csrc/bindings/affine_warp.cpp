#include "../api/affine_warp.h"

#include "binding.h"

namespace sanain {
namespace {

AffineWarp describe(const Arrays& data, const Array& x, const Array& matrices, const Array& widths,
                    const Array& out, Index reach, int padding) {
  return {Index(matrices.shape(0)),
          Index(x.shape(0)),
          Index(x.shape(1)),
          int(x.ndim()) - 2,
          spatial(x),
          spatial(out),
          data(x),
          data(matrices),
          data(widths),
          reach,
          AffineWarp::Padding(padding)};
}

void forward(Array x, Array matrices, Array widths, Index reach, int padding, Array out,
             int threads) {
  const Arrays data(x);
  const AffineWarp call = describe(data, x, matrices, widths, out, reach, padding);
  void* const to = data.fresh(out);
  nb::gil_scoped_release released;
  SANAIN_PICK(affine_warp, data.doubles())(call, to, threads);
}

void backward(Array x, Array matrices, Array widths, Index reach, int padding, Array grad,
              Array x_grad, Array map_parts, int threads) {
  const Arrays data(x);
  const AffineWarp call = describe(data, x, matrices, widths, grad, reach, padding);
  void *const from = data(grad), *const to_x = data.fresh(x_grad), *const to_map = data(map_parts);
  const Index parts = to_map ? Index(map_parts.shape(2)) : 0;
  nb::gil_scoped_release released;
  SANAIN_PICK(affine_warp_backward, data.doubles())(call, from, to_x, to_map, parts, threads);
}

const Binding binding([](nb::module_& module) {
  define(module, "affine_warp", forward);
  define(module, "affine_warp_backward", backward);
});

}  // namespace
}  // namespace sanain
