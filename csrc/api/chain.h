// Several layers in one call, for inference. chain_placement.h fills in these tables.
#pragma once

#include <variant>

#include "field_norm_act.h"
#include "plane_means.h"
#include "steerable_conv.h"
#include "upsample.h"

namespace sanain {

// A feature map that a chain reads or makes.
struct ChainMap {
  Index channels;
  Extent size;
  bool external = false;  // whether it is a tensor: an input or a result
  bool own = false;       // whether each worker holds only the samples that it is working on
  char* data = nullptr;   // the whole batch's, or with `own` the first worker's

  Index elements() const { return channels * volume(size); }  // of a sample
};

// One kernel's call. Its batch and its maps are filled in as it runs.
struct Link {
  std::variant<ConvCall, FieldNorm, PlaneMeans, Upsampling> call;
  int input, residual, output;  // numbers of maps. There may be no residual, which is -1.
};

// Links that follow each other. A worker takes `samples` at a time through them all, so that a map
// is still in the cache when it is read. With 0, all workers share each link's whole batch.
struct Leg {
  std::vector<Link> links;
  Index samples;
};

struct Chain {
  Index batch, element_bytes;
  Index own_step;  // bytes, from one worker's maps to the next one's
  std::vector<ChainMap> maps;
  std::vector<Leg> legs;
};

SANAIN_KERNEL(void run_chain(const Chain&, int threads))
// Returns a hash of `count` numbers, by which a change of any of them shows.
SANAIN_KERNEL(std::uint64_t fingerprint(const void* numbers, Index count, int threads))

}  // namespace sanain
