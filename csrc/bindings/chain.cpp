#include <nanobind/stl/shared_ptr.h>

#include <deque>
#include <optional>
#include <stdexcept>

#include "../chain_plan.h"
#include "binding.h"

namespace sanain {
namespace {

using Kept = std::shared_ptr<PackedWeights>;

constexpr Index kLargestSampled = 32;  // the channels that cpu/activation.h has room for

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(std::string("in a chain, ") + otherwise);
}

bool absent_or_holds(const Array& array, Index count) {
  return !array.is_valid() || Index(array.size()) == count;
}

bool is_matrix(const Array& array, Index rows, Index columns) {
  return array.is_valid() && array.ndim() == 2 && Index(array.shape(0)) == rows &&
         Index(array.shape(1)) == columns;
}

bool has_shape(const ChainMap& map, Index channels, const Extent& size) {
  return map.channels == channels && map.size == size;
}

// Collects layers, each of which makes the next map, and then plans and runs them once.
// The maps between the layers are never tensors, so no op has checked them. This class does.
class ChainBuilder {
 public:
  explicit ChainBuilder(Array x)
      : x_(x), maps_(Arrays::maps(x)), data_(maps_.widened()),
        made_{{Index(x.shape(1)), spatial(x)}} {
    require(x.size() > 0, "the input must not be empty");
  }

  void conv(int input, const HarmonicForm& form, Index groups, Extent stride, Extent padding,
            Index dilation, Extent size, bool half_products, Array weight, Array bias, Kept kept) {
    const ChainMap x = map(input);
    require(weight.is_valid() && weight.ndim() == 3 && weight.size() > 0 &&
                Index(weight.shape(2)) >= form.filters,
            "a weight must be [output fields, input fields, filters]");
    const Index fields = weight.shape(0), fields_in = weight.shape(1), filters = weight.shape(2);
    require(groups > 0 && fields % groups == 0, "groups must divide the output fields");
    require(x.channels == groups * fields_in * form.source_size,
            "a convolution's input must have the channels that its weight takes");
    require(absent_or_holds(bias, fields * form.target_size),
            "a convolution's bias must have one number a channel");
    for (int a = 0; a < 3; ++a) {
      const Index room = x.size[a] + 2 * padding[a] - dilation * (form.shape[a] - 1) - 1;
      require(stride[a] > 0 && padding[a] >= 0 && dilation > 0 && room >= 0 &&
                  size[a] == room / stride[a] + 1,
              "a convolution's size must follow from its input, stride and padding");
    }
    ConvCall call{};
    call.form = &form, call.groups = groups, call.filters = filters;
    call.fields_in = fields_in, call.fields_out = fields / groups;
    call.size_in = x.size, call.size_out = size;
    call.stride = stride, call.padding = padding, call.spread = {1, 1, 1}, call.dilation = dilation;
    call.weight_step_in = filters, call.weight_step_out = fields_in * filters;
    call.halves = maps_.halves();
    call.half_products = half_products && call.halves && takes_half_products();
    call.weight = hold(weight), call.bias = hold(bias), call.kept = &kept_.emplace_back(kept);
    given_.push_back(kept);  // Python may own it, so it must outlast the release of the lock
    add({call, input, -1}, {fields * form.target_size, size});
  }

  void field_norm_act(int input, int residual, Index field_size, bool shift_all, double eps,
                      int activation, int pool, Array to_samples, Array from_samples, Array weight,
                      Array bias, Array mean, Array variance) {
    const ChainMap x = map(input);
    require(field_size > 0 && x.channels % field_size == 0, "a map must hold whole fields");
    require(residual == -1 || has_shape(map(residual), x.channels, x.size),
            "a residual must have the shape of the input");
    require(activation >= 0 && activation <= int(Activation::elu) && pool >= 0 &&
                pool <= int(Pool::max),
            "the activation and the pool must be known ones");
    const Index fields = x.channels / field_size;
    for (const Array* array : {&weight, &bias, &mean, &variance})
      require(absent_or_holds(*array, fields), "a norm must have one number a field");
    require(mean.is_valid() == variance.is_valid(), "a mean and a variance must come together");
    const Index samples = to_samples.is_valid() ? Index(to_samples.size()) / field_size : 0;
    if (to_samples.is_valid() || from_samples.is_valid())
      require(is_matrix(to_samples, samples, field_size) &&
                  is_matrix(from_samples, field_size, samples) && field_size <= kLargestSampled,
              "the matrices to and from a field's samples must fit the field");
    const FieldNorm call{0, fields, field_size, x.size, shift_all, false, eps,
                         Activation(activation), Pool(pool), maps_.halves(), samples,
                         hold(to_samples), hold(from_samples), nullptr, hold(weight), hold(bias),
                         nullptr, hold(mean), hold(variance)};
    add({call, input, residual},
        {x.channels, call.pool == Pool::none ? x.size : pooled_extent(x.size)});
  }

  void upsample(int input, int skip, Extent size, std::array<Grid, 3> grids) {
    const ChainMap x = map(input);
    require(has_shape(map(skip), x.channels, size), "a skip must have the shape of the result");
    for (const auto& [step, start, unit] : grids) require(unit > 0, "a grid must have a unit");
    add({Upsampling{0, x.size, size, grids, false, false, maps_.halves()}, input, skip},
        {x.channels, size});
  }

  // Returns the bytes of memory that `run` needs.
  Index plan(int threads) {
    require(!links_.empty() && threads > 0, "a plan needs a layer and a thread");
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
    require(plan_.has_value(), "a run needs a plan of all its layers");
    require(y.is_valid() && y.ndim() == x_.ndim() && y.shape(0) == x_.shape(0) &&
                has_shape(made_.back(), y.shape(1), spatial(y)),
            "the result must have the shape of the last map");
    require(memory.is_valid() && Index(memory.nbytes()) >= plan_->bytes(),
            "the memory must be as large as the plan says");
    const Chain& chain = plan_->chain(maps_(x_), maps_.fresh(y), data_.fresh(memory));
    {
      nb::gil_scoped_release released;
      SANAIN_PICK(run_chain, data_.doubles())(chain, threads_);
    }
    return {kept_.begin(), kept_.end()};
  }

 private:
  ChainMap map(int number) const {
    require(number >= 0 && number < int(made_.size()), "a layer must read an earlier map");
    return made_[number];
  }

  void* hold(const Array& array) { return data_(held_.emplace_back(array)); }

  void add(Link link, const ChainMap& output) {
    link.output = int(made_.size());
    links_.push_back(link), made_.push_back(output);
    plan_.reset();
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
