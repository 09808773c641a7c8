#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>

#include <optional>
#include <stdexcept>

#include "../chain_placement.h"
#include "binding.h"

namespace sanain {
namespace {

using Kept = std::shared_ptr<PackedWeights>;
// A norm's weight, bias, mean, variance and eps, and then an activation.
using NormAndActivation = std::tuple<std::optional<Array>, std::optional<Array>,
                                     std::optional<Array>, std::optional<Array>, double,
                                     NumberedActivation>;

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

Pool pool_numbered(int number) {
  require(number >= 0 && number <= int(Pool::max), "a pool must be a known one");
  return Pool(number);
}

Extent size_after(Pool pool, const Extent& size) {
  return pool == Pool::none ? size : pooled_extent(size);
}

// Collects inputs and kernels' calls, each of which returns the number of its map. Once it is
// placed, it can be run any number of times, by several threads at once. It reads the weights
// where they lie, so it sees their changes.
// The maps between the calls are never tensors, so no op has checked them. This class does.
class ChainBuilder {
 public:
  // Every map has the type and the batch of `like`.
  explicit ChainBuilder(Array like)
      : batch_(like.shape(0)), element_bytes_(like.itemsize()), maps_(Arrays::maps(like)),
        data_(maps_.widened()) {}

  int input(Index channels, Extent size) {
    require(batch_ * channels * volume(size) > 0, "an input must not be empty");
    externals_.push_back(int(made_.size()));
    made_.push_back({channels, size, true});
    return externals_.back();
  }

  // `bias` has one number a channel. With `direction`, it has one a field, which multiplies that.
  int conv(int input, int residual, const HarmonicForm& form, Index groups, Extent stride,
           Extent padding, Index dilation, Extent size, bool half_products, Array weight,
           Array bias, std::vector<double> direction, NormAndActivation before,
           NormAndActivation after, int pool) {
    const ChainMap x = map(input);
    require(weight.is_valid() && weight.ndim() == 3 && weight.size() > 0 &&
                Index(weight.shape(2)) >= form.filters,
            "a weight must be [output fields, input fields, filters]");
    const Index fields = weight.shape(0), fields_in = weight.shape(1), filters = weight.shape(2);
    require(groups > 0 && fields % groups == 0, "groups must divide the output fields");
    require(x.channels == groups * fields_in * form.source_size,
            "a convolution's input must have the channels that its weight takes");
    const Index channels = fields * form.target_size;
    require(absent_or_holds(bias, direction.empty() ? channels : fields) &&
                (direction.empty() || Index(direction.size()) == form.target_size),
            "a convolution's bias must have one number a channel or a field");
    require(residual == -1 || has_shape(map(residual), channels, size),
            "a residual must have the shape of the result");
    for (int a = 0; a < 3; ++a) {
      const Index room = x.size[a] + 2 * padding[a] - dilation * (form.shape[a] - 1) - 1;
      require(stride[a] > 0 && padding[a] >= 0 && dilation > 0 && room >= 0 &&
                  size[a] == room / stride[a] + 1,
              "a convolution's size must follow from its input, stride and padding");
      require(!pool || (residual == -1 && (size[a] == 1 || size[a] % 2 == 0)),
              "a convolution pools only even sizes, and without a residual");
    }
    ConvCall call{};
    call.form = &form, call.groups = groups, call.filters = filters;
    call.fields_in = fields_in, call.fields_out = fields / groups;
    call.size_in = x.size, call.size_out = size;
    call.stride = stride, call.padding = padding, call.spread = {1, 1, 1}, call.dilation = dilation;
    call.weight_step_in = filters, call.weight_step_out = fields_in * filters;
    call.halves = maps_.halves();
    call.half_products = half_products && call.halves && takes_half_products();
    call.weight = hold(weight), call.bias = hold(bias);
    call.input_prologue = fieldwise(before, groups * fields_in);
    call.epilogue = fieldwise(after, fields), call.pool = pool_numbered(pool);
    directions_.push_back(bias.is_valid() ? direction : std::vector<double>());
    return add({call, input, residual}, {channels, size_after(call.pool, size)});
  }

  int field_norm_act(int input, int residual, Index field_size, bool shift_all,
                     NormAndActivation steps, Array to_samples, Array from_samples, int pool) {
    const ChainMap x = map(input);
    require(field_size > 0 && x.channels % field_size == 0, "a map must hold whole fields");
    require(residual == -1 || has_shape(map(residual), x.channels, x.size),
            "a residual must have the shape of the input");
    const Index fields = x.channels / field_size;
    const Fieldwise f = fieldwise(steps, fields);
    const Index samples = to_samples.is_valid() ? Index(to_samples.size()) / field_size : 0;
    if (to_samples.is_valid() || from_samples.is_valid())
      require(is_matrix(to_samples, samples, field_size) &&
                  is_matrix(from_samples, field_size, samples) && field_size <= kLargestSampled,
              "the matrices to and from a field's samples must fit the field");
    const FieldNorm call{0, fields, field_size, x.size, shift_all, false, f.eps, f.activation,
                         pool_numbered(pool), maps_.halves(), samples, hold(to_samples),
                         hold(from_samples), nullptr, f.weight, f.bias, nullptr,
                         const_cast<void*>(f.mean), const_cast<void*>(f.variance)};
    return add({call, input, residual}, {x.channels, size_after(call.pool, x.size)});
  }

  int upsample(int input, int skip, Extent size, std::array<Grid, 3> grids) {
    const ChainMap x = map(input);
    require(has_shape(map(skip), x.channels, size), "a skip must have the shape of the result");
    for (const auto& [step, start, unit] : grids) require(unit > 0, "a grid must have a unit");
    const Upsampling call{0, x.size, size, grids, false, false, maps_.halves()};
    return add({call, input, skip}, {x.channels, size});
  }

  int plane_means(int input) {
    const ChainMap x = map(input);
    const PlaneMeans call{0, volume(x.size), false, maps_.halves()};
    return add({call, input, -1}, {x.channels, {1, 1, 1}});
  }

  // Names the maps that are results, and returns the bytes of memory that `run` needs.
  Index place(std::vector<int> results, int threads) {
    require(!placement_ && !links_.empty() && threads > 0, "it is placed once, with a call");
    inputs_ = externals_.size(), threads_ = threads;
    for (int number : results) {
      require(!map(number).external, "a result must be a new map");
      made_[number].external = true, externals_.push_back(number);
    }
    return placement_.emplace(batch_, element_bytes_, made_, links_, threads).bytes();
  }

  // For each leg, the samples that a worker takes and the number of kernels' calls.
  std::vector<std::tuple<Index, Index>> legs() const {
    std::vector<std::tuple<Index, Index>> found;
    for (const Leg& leg : placement_.value().legs())
      found.emplace_back(leg.samples, leg.links.size());
    return found;
  }

  // `tensors` are the inputs and then the results. `given` has each convolution's matrices from
  // an earlier run, or None. Returns those of this run.
  std::vector<Kept> run(std::vector<Array> tensors, Array memory,
                        std::vector<std::optional<Kept>> given) const {
    require(placement_ && tensors.size() == externals_.size() && given.size() == directions_.size(),
            "a run needs every input and result, and an entry for each convolution");
    require(memory.is_valid() && Index(memory.nbytes()) >= placement_->bytes(),
            "the memory must be as large as `place` says");
    Chain chain = placement_->within(data_.fresh(memory));
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Array& tensor = tensors[i];
      ChainMap& map = chain.maps[externals_[i]];
      require(tensor.ndim() > 2 && Index(tensor.shape(0)) == batch_ &&
                  has_shape(map, tensor.shape(1), spatial(tensor)),
              "an input or a result must have the shape of its map");
      map.data = static_cast<char*>(i < inputs_ ? maps_(tensor) : maps_.fresh(tensor));
    }
    // Python may own the matrices, so `given` keeps them until the lock is held again.
    std::vector<Kept> kept(given.size());
    std::vector<std::vector<char>> biases(given.size());
    std::size_t i = 0;
    for (Leg& leg : chain.legs)
      for (Link& link : leg.links)
        if (auto* call = std::get_if<ConvCall>(&link.call)) {
          kept[i] = given[i].value_or(nullptr), call->kept = &kept[i];
          if (!directions_[i].empty())
            call->bias = data_.doubles() ? by_channel<double>(*call, directions_[i], biases[i])
                                         : by_channel<float>(*call, directions_[i], biases[i]);
          ++i;
        }
    nb::gil_scoped_release released;
    SANAIN_PICK(run_chain, data_.doubles())(chain, threads_);
    return kept;
  }

 private:
  // Writes a bias of one number a field into `room` as one a channel, and returns it.
  template <typename Real>
  static const void* by_channel(const ConvCall& call, const std::vector<double>& direction,
                                std::vector<char>& room) {
    const std::size_t size = direction.size(), channels = call.groups * call.fields_out * size;
    room.resize(channels * sizeof(Real));
    Real* const to = reinterpret_cast<Real*>(room.data());
    for (std::size_t c = 0; c < channels; ++c)
      to[c] = static_cast<const Real*>(call.bias)[c / size] * Real(direction[c % size]);
    return to;
  }

  ChainMap map(int number) const {
    require(number >= 0 && number < int(made_.size()), "a call must read an earlier map");
    return made_[number];
  }

  void* hold(const Array& array) { return data_(held_.emplace_back(array)); }

  Fieldwise fieldwise(const NormAndActivation& given, Index fields) {
    const auto& [weight, bias, mean, variance, eps, activation] = given;
    const auto numbers = [&](const std::optional<Array>& array) -> const void* {
      require(!array || absent_or_holds(*array, fields), "a norm must have one number a field");
      return array ? hold(*array) : nullptr;
    };
    require(mean.has_value() == variance.has_value(), "a mean and a variance must come together");
    return {numbers(weight), numbers(bias), numbers(mean), numbers(variance), eps,
            activation_of(activation)};
  }

  int add(Link link, const ChainMap& output) {
    require(!placement_, "it cannot grow once it is placed");
    link.output = int(made_.size());
    links_.push_back(link), made_.push_back(output);
    return link.output;
  }

  const Index batch_, element_bytes_;
  const Arrays maps_, data_;
  std::vector<ChainMap> made_;
  std::vector<int> externals_;  // the numbers of the inputs, and then of the results
  std::size_t inputs_ = 0;
  std::vector<Link> links_;
  std::vector<std::vector<double>> directions_;  // of each convolution's bias
  std::vector<Array> held_;
  std::optional<ChainPlacement> placement_;
  int threads_ = 1;
};

// Returns a hash of each array's bytes, or None if one is not a plain run of them on the CPU.
std::optional<std::vector<std::uint64_t>> fingerprints(std::vector<nb::ndarray<>> arrays,
                                                       int threads) {
  std::vector<std::uint64_t> found;
  for (const nb::ndarray<>& array : arrays) {
    if (array.device_type() != nb::device::cpu::value || array.nbytes() % sizeof(float)) return {};
    for (Index axis = array.ndim() - 1, step = 1; axis >= 0; step *= array.shape(axis--))
      if (array.shape(axis) > 1 && array.stride(axis) != step) return {};
    found.push_back(
        SANAIN_PICK(fingerprint, false)(array.data(), array.nbytes() / sizeof(float), threads));
  }
  return found;
}

template <typename Result, typename... Args>
void define(nb::class_<ChainBuilder>& type, const char* name,
            Result (ChainBuilder::*method)(Args...)) {
  type.def(name, method, (void(sizeof(Args)), nb::arg().noconvert().none())...);
}

const Binding binding([](nb::module_& module) {
  nb::class_<ChainBuilder> type(module, "Chain");
  type.def(nb::init<Array>()).def("legs", &ChainBuilder::legs);
  type.def("run", &ChainBuilder::run, nb::arg().noconvert(), nb::arg().noconvert(), nb::arg());
  define(type, "input", &ChainBuilder::input);
  define(type, "steerable_conv", &ChainBuilder::conv);
  define(type, "field_norm_act", &ChainBuilder::field_norm_act);
  define(type, "upsample", &ChainBuilder::upsample);
  define(type, "plane_means", &ChainBuilder::plane_means);
  define(type, "place", &ChainBuilder::place);
  module.def("fingerprints", fingerprints);
});

}  // namespace
}  // namespace sanain
