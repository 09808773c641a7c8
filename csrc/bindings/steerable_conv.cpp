#include "../api/steerable_conv.h"

#include <nanobind/stl/shared_ptr.h>

#include "program.h"

namespace sanain {
namespace {

using Kept = std::shared_ptr<PackedWeights>;

// `norm` is that of the layer's x: the input, or the partner of a transpose, or `normed`. The two
// sums are those of `NormSums`.
// With `keep`, it returns the matrices, which a later call of the same form can be given as `kept`.
Kept conv(const HarmonicForm& form, bool transposed, Index groups, Extent stride, Extent padding,
          Extent spread, Index dilation, Array input, Array output, Array partner, Array weight,
          Array weight_grad, Array bias, Array residual, Array first_sum, Array second_sum,
          Array normed, Array gain, Array shift, Array mean, Array variance, double eps,
          NumberedActivation activation, bool shift_all, bool half_products, bool keep, Kept kept,
          int threads) {
  const Arrays maps = Arrays::maps(input), data = maps.widened();
  const Fieldwise norm{data(gain), data(shift), data(mean), data(variance), eps,
                 activation_of(activation)};
  const Index fields[] = {Index(weight.shape(0)) / groups, Index(weight.shape(1))};
  const Index steps[] = {Index(weight.shape(1) * weight.shape(2)), Index(weight.shape(2))};
  ConvCall call{&form, Index(input.shape(0)), groups, fields[!transposed], fields[transposed],
                spatial(input), spatial(output.is_valid() ? output : partner),
                stride, padding, spread, dilation, Index(weight.shape(2)),
                steps[!transposed], steps[transposed],
                maps.halves(), half_products && maps.halves() && takes_half_products(),
                maps(input), data(weight), data(bias), maps.fresh(output), maps(partner),
                data(weight_grad), transposed || normed.is_valid() ? Fieldwise{} : norm,
                transposed ? norm : Fieldwise{}, keep ? &kept : nullptr};
  call.residual = maps(residual);
  call.sums = {data(first_sum), data(second_sum), shift_all, maps(normed), norm};
  Kept given = kept;  // Python may own it, so it must outlast the release of the lock
  nb::gil_scoped_release released;
  SANAIN_PICK(steerable_conv, data.doubles())(call, threads);
  return kept;
}

const Binding binding([](nb::module_& module) {
  using Form = HarmonicForm;
  nb::class_<Form>(module, "HarmonicForm")
      .def(nb::init<Extent, int, int, decltype(Form::analyse), decltype(Form::stencils),
                    decltype(Form::rows), decltype(Form::blocks), decltype(Form::entries),
                    decltype(Form::synthesise)>())
      .def("compiled_functions", [](const Form& form) { return form.code->functions(); });
  nb::class_<PackedWeights>(module, "PackedWeights");
  define_recordable(module, "conv", conv);
  module.def("use_machine_code", use_machine_code);
});

}  // namespace
}  // namespace sanain
