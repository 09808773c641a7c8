// Gives a CPU-only torch its "cuda" devices. It must be loaded before torch first looks for any.
#include <torch/library.h>

#include "operators.h"

namespace at {
using CUDAHooks = pretend::Hooks;
REGISTER_CUDA_HOOKS(CUDAHooks);
}  // namespace at

namespace pretend {
namespace {

C10_REGISTER_GUARD_IMPL(CUDA, Guard);

struct Graph {
  Capture memory;
  std::vector<Recorded> calls;
  Tensor random_state;
};

std::map<int64_t, Graph>& graphs = *new std::map<int64_t, Graph>;

void begin_capture(int64_t id, int64_t pool) {
  TORCH_CHECK(!capture, "another capture is under way");
  TORCH_CHECK(this_stream[this_device] != 0, "CUDA graphs must be captured on a non-default stream");
  Graph& graph = graphs[id] = {{pool, this_stream[this_device]}, {}, generator().get_state()};
  memory().join(pool);
  capture = &graph.memory;
  state.capture_is_broken = false;
  state.recording = &graph.calls;
}

// A capture computes nothing. Here it did, to learn the results' shapes, so that is undone.
void end_capture(int64_t id) {
  for (const auto& [start, before] : capture->contents)
    if (memory().holds(start, capture->serials[start])) before.copy(start, before.size());
  capture->contents.clear();
  generator().set_state(graphs[id].random_state);
  capture = nullptr;
  TORCH_CHECK(!state.capture_is_broken, "operation failed due to a previous error during capture");
}

void check_memory(int64_t id) {
  const DeviceTime time;
  for (const auto& [start, serial] : graphs[id].memory.serials)
    TORCH_CHECK(memory().holds(start, serial), "the graph uses memory that has been freed");
}

void replay(int64_t id, int64_t first, int64_t last) {
  const DeviceTime time;
  const BelowAutograd below;
  for (int64_t at = first; at < last; ++at) run_again(graphs[id].calls[at]);
}

void forget(int64_t id) {
  const int64_t pool = graphs[id].memory.pool;
  graphs.erase(id);
  memory().leave(pool);
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     std::optional<c10::ScalarType> type, std::optional<c10::Layout>,
                     std::optional<c10::Device> device, std::optional<bool>) {
  return empty(sizes, strides, c10::dtype_or_default(type), device);
}

Tensor empty_in_format(c10::IntArrayRef sizes, std::optional<c10::ScalarType> type,
                       std::optional<c10::Layout>, std::optional<c10::Device> device,
                       std::optional<bool>, std::optional<c10::MemoryFormat> format) {
  const Tensor shape = at::detail::empty_meta(sizes, c10::kByte, format);
  return empty(sizes, shape.strides(), c10::dtype_or_default(type), device);
}

void do_nothing(const c10::OperatorHandle& op, Values* stack) {
  torch::jit::drop(*stack, op.schema().arguments().size());
}

// Called once torch has registered all its operators.
void register_kernels() {
  using torch::CppFunction;
  static auto& aten = *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA,
                                          __FILE__, __LINE__);
  c10::SetAllocator(c10::kCUDA, &memory());
  aten.impl("empty.memory_format", empty_in_format);
  aten.impl("empty_strided", empty_strided);
  aten.impl("record_stream", CppFunction::makeFromBoxedFunction<do_nothing>());
  // These have no CPU kernel of their own, yet are one launch on a GPU.
  const std::set<std::string> whole{"aten::copy_", "aten::convolution", "aten::convolution_backward"};
  const std::set<std::string> describing{"aten::set_", "aten::resize_", "aten::is_set_to"};
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (!op || !name.name.starts_with("aten::")) continue;
    const bool has_own = op->hasKernelForDispatchKey(c10::DispatchKey::CPU) ||
                         name.name.starts_with("aten::_foreach_") ||
                         (whole.contains(name.name) && name.overload_name.empty());
    if (!has_own || op->hasKernelForDispatchKey(c10::DispatchKey::CUDA)) continue;
    const auto& returns = op->schema().returns();
    const c10::AliasInfo* alias = returns.empty() ? nullptr : returns[0].alias_info();
    const bool describes = describing.contains(name.name) || (alias && !alias->isWrite());
    aten.impl(c10::toString(name).c_str(), describes
                                               ? CppFunction::makeFromBoxedFunction<describe>()
                                               : CppFunction::makeFromBoxedFunction<launch>());
  }
}

std::vector<std::string> take_log() { return std::exchange(state.log, {}); }

}  // namespace

// What may raise, or deals in tensors, is at torch.ops.pretend.
TORCH_LIBRARY(pretend, library) {
  library.def("register_kernels", register_kernels);
  library.def("begin_capture", begin_capture);
  library.def("end_capture", end_capture);
  library.def("check_memory", check_memory);
  library.def("replay", replay);
  library.def("forget", forget);
  library.def("host_waits", host_waits);
  library.def("count_launch", count_launch);
  library.def("take_log", take_log);
  library.def("on_host", on_host);
  library.def("random_state", [] { return generator().get_state(); });
  library.def("set_random_state", [](const Tensor& values) { generator().set_state(values); });
}

// The rest is for ctypes, which costs less. Every argument and result has 64 bits.
extern "C" {
int64_t device() { return this_device; }
void set_device(int64_t index) { this_device = index; }
int64_t stream(int64_t index) { return this_stream[index]; }
void set_stream(int64_t index, int64_t id) { this_stream[index] = id; }
int64_t is_capturing() { return capture && this_stream[this_device] == capture->stream; }
int64_t recorded_calls() { return state.recording->size(); }
void need(char* address) { memory().need(address); }
char* block_start(char* address) { return memory().around(address).first; }
int64_t block_bytes(char* address) { return memory().around(address).second; }
int64_t launches() { return state.launches; }
int64_t waits() { return state.waits; }
int64_t bytes_moved() { return state.bytes; }
int64_t device_nanoseconds() { return state.nanoseconds; }
int64_t bytes_used() { return memory().used; }
int64_t peak_bytes() { return memory().peak; }
int64_t memory_limit() { return memory().limit; }
int64_t sync_debug_mode() { return state.sync_debug_mode; }
void reset_peak() { memory().peak = memory().used; }
void set_memory_limit(int64_t bytes) { memory().limit = bytes; }
void set_filling(int64_t byte) { memory().filling = byte; }
void set_sync_debug_mode(int64_t mode) { state.sync_debug_mode = mode; }
void set_float64(int64_t allowed) { state.has_float64 = allowed; }
void set_logging(int64_t on) { state.logs = on; }
}

}  // namespace pretend
