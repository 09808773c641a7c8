// Arithmetic on one number a field or a channel, which torch would do outside a program.
#include <stdexcept>

#include "program.h"

namespace sanain {
namespace {

// Calls body(the numbers of each array), as floats or as doubles.
template <typename Body, typename... Rest>
void with_numbers(Body body, const Array& first, const Rest&... rest) {
  const auto are = [&](auto type) {
    return first.dtype() == type && ((rest.dtype() == type) && ...);
  };
  if (are(nb::dtype<float>()))
    return body(static_cast<float*>(first.data()), static_cast<float*>(rest.data())...);
  if (!are(nb::dtype<double>())) throw nb::type_error("expected arrays of float32 or of float64");
  body(static_cast<double*>(first.data()), static_cast<double*>(rest.data())...);
}

void require_sizes(bool agree) {
  if (!agree) throw std::invalid_argument("expected one number for each field or channel");
}

// by_channel = by_field ⊗ direction, or the transpose of that.
void spread_over_fields(Array by_field, Array by_channel, std::vector<double> direction,
                        bool transposed) {
  const std::size_t fields = by_field.size(), size = direction.size();
  require_sizes(by_channel.size() == fields * size);
  with_numbers(
      [&](auto* field, auto* channel) {
        for (std::size_t f = 0; f < fields; ++f, channel += size) {
          double sum = 0;
          for (std::size_t c = 0; c < size; ++c)
            if (transposed) sum += direction[c] * channel[c];
            else channel[c] = field[f] * direction[c];
          if (transposed) field[f] = sum;
        }
      },
      by_field, by_channel);
}

// Moves a batch norm's running statistics, as `Running.update` of fusion/steps.py does.
void track(Array mean, Array variance, Array running_mean, Array running_variance, Array batches,
           std::optional<double> momentum, Index values) {
  const std::size_t fields = mean.size();
  require_sizes(variance.size() == fields && running_mean.size() == fields &&
                running_variance.size() == fields && batches.size() == 1 &&
                batches.dtype() == nb::dtype<std::int64_t>());
  const double count = double(++*static_cast<std::int64_t*>(batches.data()));
  const double rate = momentum.value_or(1 / count);
  const double unbiased = double(values) / std::max<Index>(values - 1, 1);
  with_numbers(
      [&](auto* mean, auto* variance, auto* running_mean, auto* running_variance) {
        for (std::size_t f = 0; f < fields; ++f) {
          running_mean[f] = (1 - rate) * running_mean[f] + rate * mean[f];
          running_variance[f] = (1 - rate) * running_variance[f] + rate * unbiased * variance[f];
        }
      },
      mean, variance, running_mean, running_variance);
}

const Binding binding([](nb::module_& module) {
  define_recordable(module, "spread_over_fields", spread_over_fields);
  define_recordable(module, "track", track);
});

}  // namespace
}  // namespace sanain
