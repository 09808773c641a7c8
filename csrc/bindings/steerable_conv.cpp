#include "../api/steerable_conv.h"

#include <nanobind/stl/shared_ptr.h>

#include "binding.h"

namespace sanain {
namespace {

using Kept = std::shared_ptr<PackedWeights>;

// With `keep`, it returns the matrices, which a later call of the same form can be given as `kept`.
Kept conv(const HarmonicForm& form, bool transposed, Index groups, Extent stride, Extent padding,
          Extent spread, Index dilation, Array input, Array output, Array partner, Array weight,
          Array bias, Array weight_grad, Array gain, Array shift, Array mean, Array variance,
          double eps, NumberedActivation activation, bool half_products, bool keep, Kept kept,
          int threads) {
  const Arrays maps = Arrays::maps(input), data = maps.widened();
  const Fieldwise prologues[] = {  // the first is for the layer's x
      {data(gain), data(shift), data(mean), data(variance), eps, activation_of(activation)}, {}};
  const Index fields[] = {Index(weight.shape(0)) / groups, Index(weight.shape(1))};
  const Index steps[] = {Index(weight.shape(1) * weight.shape(2)), Index(weight.shape(2))};
  const ConvCall call{&form, Index(input.shape(0)), groups, fields[!transposed], fields[transposed],
                      spatial(input), spatial(output.is_valid() ? output : partner),
                      stride, padding, spread, dilation, Index(weight.shape(2)),
                      steps[!transposed], steps[transposed],
                      maps.halves(), half_products && maps.halves() && takes_half_products(),
                      maps(input), data(weight), data(bias), maps.fresh(output), maps(partner),
                      data(weight_grad), prologues[transposed], prologues[!transposed],
                      keep ? &kept : nullptr};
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
  define(module, "conv", conv);
  module.def("use_machine_code", use_machine_code);
});

}  // namespace
}  // namespace sanain
