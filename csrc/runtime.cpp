#include "runtime.h"

#include <algorithm>
#include <memory>
#include <stdexcept>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace sanain {

namespace portable { extern const Kernels kKernels; }
namespace portable_double { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }

namespace {

using Variant = std::pair<std::string, const Kernels*>;

std::vector<Variant> usable_variants() {
  std::vector<Variant> variants;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    variants.emplace_back("avx512", &avx512::kKernels);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    variants.emplace_back("avx2", &avx2::kKernels);
#endif
  variants.emplace_back("portable", &portable::kKernels);
  return variants;
}

const std::vector<Variant> variants = usable_variants();
const Variant* current = &variants.front();

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Variant& variant : variants) names.push_back(variant.first);
  return names;
}

const std::string& instruction_set() { return current->first; }

void use_instruction_set(const std::string& name) {
  const auto found = std::find_if(variants.begin(), variants.end(),
                                  [&](const Variant& variant) { return variant.first == name; });
  if (found == variants.end()) throw std::invalid_argument("cannot use instruction set " + name);
  current = &*found;
}

const Kernels& kernels(bool doubles) {
  return doubles ? portable_double::kKernels : *current->second;
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHuge = 2 << 20;
  if (std::align(kHuge, kHuge, data, bytes)) madvise(data, bytes / kHuge * kHuge, MADV_HUGEPAGE);
#endif
}

void* scratch(std::size_t bytes) {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::unique_ptr<Line[]> memory;
  thread_local std::size_t held = 0;
#ifdef __SANITIZE_ADDRESS__
  held = 0;  // an exact fit lets the sanitizer see overruns
#endif
  if (bytes > held) {
    memory.reset(), held = 0;
    memory.reset(new Line[(bytes + 63) / 64]);
    held = bytes;
    prefer_huge_pages(memory.get(), bytes);
  }
  return memory.get();
}

}  // namespace sanain
