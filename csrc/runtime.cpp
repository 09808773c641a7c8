#include "runtime.h"

#include <pthread.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace sanain {

namespace {

std::vector<std::string> usable_variants() {
  std::vector<std::string> variants;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    variants.emplace_back("avx512");
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    variants.emplace_back("avx2");
#endif
  variants.emplace_back("portable");
  return variants;
}

const std::vector<std::string> variants = usable_variants();
const std::string* current = &variants.front();
bool emulating = false;

struct alignas(64) Line {
  char bytes[64];
};

// Frees a thread's scratch when it ends. On Windows, GCC runs a thread_local's destructor only
// after it has freed the variable itself.
const pthread_key_t scratch_key = [] {
  pthread_key_t key;
  if (pthread_key_create(&key, [](void* lines) { delete[] static_cast<Line*>(lines); }))
    throw std::bad_alloc();
  return key;
}();

}  // namespace

std::vector<std::string> instruction_sets() { return variants; }

const std::string& instruction_set() { return *current; }

void use_instruction_set(const std::string& name) {
  const auto found = std::find(variants.begin(), variants.end(), name);
  if (found == variants.end()) throw std::invalid_argument("cannot use instruction set " + name);
  current = &*found;
}

bool takes_half_products() {
#ifdef __x86_64__
  // Intel's cores issue the instruction half as often as a float's multiply-add, and gain nothing.
  if (*current == "avx512") return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#endif
  return emulating && *current == "portable";
}

void emulate_half_products(bool emulate) { emulating = emulate; }

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHuge = 2 << 20;
  if (std::align(kHuge, kHuge, data, bytes)) madvise(data, bytes / kHuge * kHuge, MADV_HUGEPAGE);
#endif
}

void* scratch(std::size_t bytes) {
  thread_local std::size_t held = 0;
  Line* memory = static_cast<Line*>(pthread_getspecific(scratch_key));
#ifdef __SANITIZE_ADDRESS__
  held = 0;  // an exact fit lets the sanitizer see overruns
#endif
  if (bytes > held) {
    delete[] memory;
    held = 0, pthread_setspecific(scratch_key, nullptr);  // in case the next line throws
    memory = new Line[(bytes + 63) / 64];
    held = bytes, pthread_setspecific(scratch_key, memory);
    prefer_huge_pages(memory, bytes);
  }
  return memory;
}

}  // namespace sanain
