#include "../api/block_act.h"

#include "scale_shift.h"

namespace sanain {
namespace {

using Table = nb::ndarray<const std::int32_t, nb::shape<-1, 5>, nb::c_contig, nb::device::cpu>;
static_assert(sizeof(Block) == 5 * sizeof(std::int32_t));

// Runs forward into `y`, or with `x_grad` backward from the gradient in `y`.
void block_act(Array x, Array scale, Array shift, Array residual, Table blocks,
               std::vector<double> leaks, Array offset, Array gates, Array y, Array x_grad,
               Array scale_grad, Array shift_grad, Array residual_grad, Array offset_grad,
               Array gates_grad, int threads) {
  const Arrays data(x);
  const BlockAct call{scale_shift(data, x, scale, shift, residual), Index(blocks.shape(0)),
                      Index(y.shape(1)), gates.is_valid() ? Index(gates.shape(1)) : 0,
                      reinterpret_cast<const Block*>(blocks.data()),
                      leaks.empty() ? nullptr : leaks.data(), data(offset), data(gates)};
  const BlockActGrads grads{data(y),
                            scale_shift_grads(data, x_grad, scale_grad, shift_grad, residual_grad),
                            data(offset_grad), data.fresh(gates_grad)};
  nb::gil_scoped_release released;
  if (x_grad.is_valid())
    return SANAIN_PICK(block_act_backward, data.doubles())(call, grads, threads);
  SANAIN_PICK(block_act, data.doubles())(call, data.fresh(y), threads);
}

const Binding binding([](nb::module_& module) { define(module, "block_act", block_act); });

}  // namespace
}  // namespace sanain
