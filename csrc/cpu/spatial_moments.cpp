// spatial_moments: weights [batch, depth, height, width] to their sums with 1, u and u·uᵀ. A worker
// takes a band of one slice's rows. It sums down the columns in double precision, and the bands
// are then added in a fixed order.
#include "../api/spatial_moments.h"

#include "simd/parallel.h"

namespace sanain::SANAIN_VARIANT {
namespace {

constexpr Index kBand = 64;      // rows
constexpr Index kColumns = 256;  // whose sums are held at once

// Σ w·v·vᵀ for v = (z, y, x, 1), in its upper triangle.
using Sums = std::array<std::array<double, 4>, 4>;

double offset(Index index, Index side) { return double(2 * index + 1 - side) / 2; }

// Calls body(item, sample, z, the first row, the row after the last, the slice's weights).
template <typename Body>
void for_bands(const SpatialMoments& call, int threads, Body body) {
  const Index depth = call.size[0], height = call.size[1], bands = ceil_div(height, kBand);
  parallel_for(call.batch * depth * bands, threads, [&](int, Index item) {
    const Index slice = item / bands, top = item % bands * kBand;
    body(item, slice / depth, offset(slice % depth, depth), top, std::min(top + kBand, height),
         static_cast<real*>(call.weights) + slice * height * call.size[2]);
  });
}

}  // namespace

void spatial_moments(const SpatialMoments& call, int threads) {
  const Index height = call.size[1], width = call.size[2];
  const Index each = call.size[0] * ceil_div(height, kBand);
  std::vector<Sums> parts(call.batch * each);
  for_bands(call, threads, [&](Index item, Index, double z, Index top, Index end, const real* slice) {
    Sums s{};
    for (Index left = 0; left < width; left += kColumns) {
      const Index count = std::min(kColumns, width - left);
      double by_one[kColumns], by_y[kColumns], by_yy[kColumns];
      for (double* column : {by_one, by_y, by_yy}) std::fill_n(column, count, 0.0);
      for (Index row = top; row < end; ++row) {
        const double y = offset(row, height);
        const real* const w = slice + row * width + left;
        for (Index i = 0; i < count; ++i)
          by_one[i] += w[i], by_y[i] += y * w[i], by_yy[i] += y * y * w[i];
      }
      for (Index i = 0; i < count; ++i) {
        const double x = offset(left + i, width);
        s[1][1] += by_yy[i], s[1][2] += x * by_y[i], s[1][3] += by_y[i];
        s[2][2] += x * x * by_one[i], s[2][3] += x * by_one[i], s[3][3] += by_one[i];
      }
    }
    s[0] = {z * z * s[3][3], z * s[1][3], z * s[2][3], z * s[3][3]};
    parts[item] = s;
  });

  const int n = call.ndim, skipped = 3 - n;
  for (Index b = 0; b < call.batch; ++b) {
    const auto total = [&](int i, int j) {
      double sum = 0;
      for (Index k = 0; k < each; ++k) sum += parts[b * each + k][skipped + i][skipped + j];
      return real(sum);
    };
    static_cast<real*>(call.mass)[b] = total(n, n);
    real* const second = static_cast<real*>(call.second) + b * n * n;
    for (int i = 0; i < n; ++i) {
      static_cast<real*>(call.first)[b * n + i] = total(i, n);
      for (int j = i; j < n; ++j) second[i * n + j] = second[j * n + i] = total(i, j);
    }
  }
}

void spatial_moments_backward(const SpatialMoments& call, int threads) {
  const Index height = call.size[1], width = call.size[2];
  const int n = call.ndim, skipped = 3 - n;
  for_bands(call, threads, [&](Index, Index b, double z, Index top, Index end, real* slice) {
    Sums g{};  // the gradient to the sums
    g[3][3] = static_cast<const real*>(call.mass)[b];
    for (int i = 0; i < n; ++i) {
      g[skipped + i][3] = static_cast<const real*>(call.first)[b * n + i];
      for (int j = 0; j < n; ++j)
        g[skipped + std::min(i, j)][skipped + std::max(i, j)] +=
            static_cast<const real*>(call.second)[(b * n + i) * n + j];
    }
    for (Index row = top; row < end; ++row) {
      const double y = offset(row, height);
      const real linear = real(g[0][2] * z + g[1][2] * y + g[2][3]), square = real(g[2][2]);
      const real constant = real((g[0][0] * z + g[0][1] * y + g[0][3]) * z +
                                 (g[1][1] * y + g[1][3]) * y + g[3][3]);
      for_vectors(width, [&](Index i, int count) {
        const Vec x = __builtin_convertvector(lane_numbers(), Vec) + real(offset(i, width));
        store_first(slice + row * width + i, (square * x + linear) * x + constant, count);
      });
    }
  });
}

}  // namespace sanain::SANAIN_VARIANT
