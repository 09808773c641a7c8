// The Fourier nonlinearity of field_norm_act, on one item. Of the call it reads the field's size,
// the map's size, the activation and the sampling matrices.
#pragma once

#include "../api/field_norm_act.h"
#include "field_item.h"

namespace sanain::SANAIN_VARIANT {

// Writes the item's activated planes to `to`.
void fourier_planes(const FieldNorm& call, Map to, Input in, FieldLine field);

// Writes the gradient of the activation's input to `to`, which may be `grad`. Returns its sum over
// the first channel, and its product with the centred x.
Sums fourier_planes_grad(const FieldNorm& call, Map to, Map grad, Input in, FieldLine field);

}  // namespace sanain::SANAIN_VARIANT
