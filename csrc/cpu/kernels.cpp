#include "kernels.h"

namespace sanain::SANAIN_VARIANT {

extern const Kernels kKernels = {steerable_conv, field_norm_act,       field_norm_act_backward,
                                 warp_copies,    warp_copies_backward, copy_moments,
                                 copy_moments_backward};

}  // namespace sanain::SANAIN_VARIANT
