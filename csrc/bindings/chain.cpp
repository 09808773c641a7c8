#include <nanobind/stl/shared_ptr.h>

#include <deque>
#include <optional>

#include "../chain_plan.h"
#include "binding.h"

namespace sanain {
namespace {

using Kept = std::shared_ptr<PackedWeights>;

// Collects layers, each of which makes the next map, and then plans and runs them once.
class ChainBuilder {
 public:
  explicit ChainBuilder(Array x)
      : x_(x), maps_(Arrays::maps(x)), data_(maps_.widened()),
        made_{{Index(x.shape(1)), spatial(x)}} {}

  void conv(int input, const HarmonicForm& form, Index groups, Extent stride, Extent padding,
            Index dilation, Extent size, bool half_products, Array weight, Array bias, Kept kept) {
    const Index fields = weight.shape(0), fields_in = weight.shape(1), filters = weight.shape(2);
    ConvPass pass{};
    pass.form = &form, pass.groups = groups, pass.filters = filters;
    pass.fields_in = fields_in, pass.fields_out = fields / groups;
    pass.size_in = made_[input].size, pass.size_out = size;
    pass.stride = stride, pass.padding = padding, pass.spread = {1, 1, 1}, pass.dilation = dilation;
    pass.weight_step_in = filters, pass.weight_step_out = fields_in * filters;
    pass.halves = maps_.halves();
    pass.half_products = half_products && pass.halves && takes_half_products();
    pass.weight = hold(weight), pass.bias = hold(bias), pass.kept = &kept_.emplace_back(kept);
    given_.push_back(kept);  // Python may own it, so it must outlast the release of the lock
    add({pass, input, -1}, {fields * form.target_size, size});
  }

  void field_norm_act(int input, int residual, Index field_size, bool shift_all, double eps,
                      int activation, int pool, Array to_samples, Array from_samples, Array weight,
                      Array bias, Array mean, Array variance) {
    const ChainMap x = made_[input];
    const FieldNorm call{0, x.channels / field_size, field_size, x.size, shift_all, false, eps,
                         Activation(activation), Pool(pool), maps_.halves(),
                         to_samples.is_valid() ? Index(to_samples.shape(0)) : 0, hold(to_samples),
                         hold(from_samples), nullptr, hold(weight), hold(bias), nullptr, hold(mean),
                         hold(variance)};
    add({call, input, residual},
        {x.channels, call.pool == Pool::none ? x.size : pooled_extent(x.size)});
  }

  void upsample(int input, int skip, Extent size, std::array<Grid, 3> grids) {
    const ChainMap x = made_[input];
    add({Upsampling{0, x.size, size, grids, false, false, maps_.halves()}, input, skip},
        {x.channels, size});
  }

  // Returns the bytes of memory that `run` needs.
  Index plan(int threads) {
    threads_ = threads;
    return plan_.emplace(x_.shape(0), x_.itemsize(), made_, links_, threads).bytes();
  }

  // For each leg, the samples that a worker takes and the number of kernels' calls.
  std::vector<std::tuple<Index, Index>> legs() const {
    std::vector<std::tuple<Index, Index>> found;
    for (const Leg& leg : plan_.value().legs()) found.emplace_back(leg.samples, leg.links.size());
    return found;
  }

  // Returns each convolution's matrices.
  std::vector<Kept> run(Array y, Array memory) {
    const Chain& chain = plan_.value().chain(maps_(x_), maps_.fresh(y), data_.fresh(memory));
    {
      nb::gil_scoped_release released;
      SANAIN_PICK(run_chain, data_.doubles())(chain, threads_);
    }
    return {kept_.begin(), kept_.end()};
  }

 private:
  void* hold(const Array& array) { return data_(held_.emplace_back(array)); }

  void add(Link link, const ChainMap& output) {
    link.output = int(made_.size());
    links_.push_back(link), made_.push_back(output);
  }

  const Array x_;
  const Arrays maps_, data_;
  std::vector<ChainMap> made_;
  std::vector<Link> links_;
  std::vector<Array> held_;
  std::deque<Kept> kept_, given_;
  std::optional<ChainPlan> plan_;
  int threads_ = 1;
};

template <typename Result, typename... Args>
void define(nb::class_<ChainBuilder>& type, const char* name,
            Result (ChainBuilder::*method)(Args...)) {
  type.def(name, method, (void(sizeof(Args)), nb::arg().noconvert().none())...);
}

const Binding binding([](nb::module_& module) {
  nb::class_<ChainBuilder> type(module, "Chain");
  type.def(nb::init<Array>()).def("legs", &ChainBuilder::legs);
  define(type, "steerable_conv", &ChainBuilder::conv);
  define(type, "field_norm_act", &ChainBuilder::field_norm_act);
  define(type, "upsample", &ChainBuilder::upsample);
  define(type, "plan", &ChainBuilder::plan);
  define(type, "run", &ChainBuilder::run);
});

}  // namespace
}  // namespace sanain
