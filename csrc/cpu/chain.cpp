// Runs a chain, leg by leg.
#include "../api/chain.h"

#include <exception>

#include "conv/prepared.h"
#include "conv/hash.h"
#include "simd/parallel.h"

namespace sanain::SANAIN_VARIANT {
namespace {

// Returns a link's kernel for so many samples, which `threads_each` will share.
PreparedConv prepare(const Chain& chain, const Link& link, Index samples, int threads_each,
                     int threads) {
  if (const auto* given = std::get_if<ConvCall>(&link.call)) {
    ConvCall call = *given;
    call.batch = samples, call.output = chain.maps[link.output].data;
    return prepare_conv(call, threads_each, threads);
  }
  if (const auto* given = std::get_if<FieldNorm>(&link.call))
    return [=](const ConvMaps& maps) {
      FieldNorm call = *given;
      call.batch = samples, call.x = maps.input, call.residual = maps.residual;
      field_norm_act(call, maps.output, threads_each);
    };
  const Index planes = samples * chain.maps[link.input].channels;
  if (const auto* given = std::get_if<PlaneMeans>(&link.call))
    return [=](const ConvMaps& maps) {
      PlaneMeans call = *given;
      call.planes = planes, call.from = maps.input, call.to = maps.output;
      plane_means(call, threads_each);
    };
  return [=, &link](const ConvMaps& maps) {
    Upsampling call = std::get<Upsampling>(link.call);
    call.planes = planes, call.from = maps.input, call.skip = maps.residual, call.to = maps.output;
    upsample(call, threads_each);
  };
}

ConvMaps maps_of(const Chain& chain, const Link& link, int worker, Index first_sample) {
  const auto data = [&](int number) -> char* {
    if (number < 0) return nullptr;
    const ChainMap& map = chain.maps[number];
    return map.data + (map.own ? worker * chain.own_step
                               : first_sample * map.elements() * chain.element_bytes);
  };
  return {data(link.input), data(link.residual), data(link.output)};
}

void run_by_samples(const Chain& chain, const Leg& leg, int threads) {
  const Index whole = chain.batch / leg.samples, rest = chain.batch % leg.samples;
  std::vector<PreparedConv> usual, last;
  for (const Link& link : leg.links) {
    usual.push_back(prepare(chain, link, leg.samples, 1, threads));
    if (rest) last.push_back(prepare(chain, link, rest, 1, threads));
  }
  std::vector<std::exception_ptr> failures(threads);  // a kernel may run out of memory
  parallel_for(whole + (rest > 0), threads, [&](int worker, Index i) {
    try {
      for (std::size_t k = 0; k < leg.links.size(); ++k)
        (i < whole ? usual : last)[k](maps_of(chain, leg.links[k], worker, i * leg.samples));
    } catch (...) {
      failures[worker] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures)
    if (failure) std::rethrow_exception(failure);
}

}  // namespace

void run_chain(const Chain& chain, int threads) {
  for (const Leg& leg : chain.legs)
    if (leg.samples) run_by_samples(chain, leg, threads);
    else
      for (const Link& link : leg.links)
        prepare(chain, link, chain.batch, threads, threads)(maps_of(chain, link, 0, 0));
}

std::uint64_t fingerprint(const void* numbers, Index count, int threads) {
  return hash(static_cast<const real*>(numbers), count, threads);
}

}  // namespace sanain::SANAIN_VARIANT
