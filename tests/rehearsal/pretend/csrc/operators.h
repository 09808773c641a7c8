// torch's operators on "cuda" tensors. Each runs its CPU kernel on the same memory, after the checks
// that a GPU would make. During a capture it is also recorded.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>

#include <ctime>
#include <set>

#include "device.h"

namespace pretend {

using at::Tensor;
using c10::IValue;
using Values = std::vector<IValue>;

struct Recorded {
  c10::OperatorHandle op;
  Values arguments;
  std::vector<Tensor> results;  // the new tensors among them
};

struct State {
  int64_t launches = 0, waits = 0, bytes = 0, nanoseconds = 0;
  int64_t sync_debug_mode = 0;
  bool has_float64 = true, logs = false;
  bool capture_is_broken = false;  // which it stays until the next one begins
  std::vector<std::string> log;
  std::vector<Recorded>* recording = nullptr;
};

inline State state;

// Adds its lifetime to the CPU time that a GPU would have spent in the host's place.
struct DeviceTime {
  static int64_t now() {
    timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
  }
  DeviceTime() { state.nanoseconds -= now(); }
  ~DeviceTime() { state.nanoseconds += now(); }
};

// A CPU kernel must not meet autograd or autocast a second time.
struct BelowAutograd {
  c10::impl::ExcludeDispatchKeyGuard keys{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                          c10::autocast_dispatch_keyset};
};

inline void host_waits(std::string cause) {
  state.capture_is_broken |= capture != nullptr;
  TORCH_CHECK(!capture, "operation not permitted when stream is capturing: ", cause);
  TORCH_CHECK(state.sync_debug_mode < 2, "called a synchronizing CUDA operation");
  if (state.sync_debug_mode) TORCH_WARN("called a synchronizing CUDA operation");
  ++state.waits;
}

inline void count_launch(std::string name, int64_t device, int64_t bytes) {
  TORCH_CHECK(!capture || this_stream[device] == capture->stream, name,
              " is not on the stream that is being captured");
  if (capture) return;
  ++state.launches;
  state.bytes += bytes;
  if (state.logs) state.log.push_back(name);
}

inline Tensor empty(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType type,
                    std::optional<c10::Device> device) {
  TORCH_CHECK_TYPE(state.has_float64 || type != c10::kDouble, "this device has no float64");
  const c10::OptionalDeviceGuard on(device);
  return at::detail::empty_strided_generic(sizes, strides, &memory(),
                                           c10::DispatchKeySet(c10::DispatchKey::CUDA), type);
}

// Returns a CPU tensor on the memory of `tensor`, which it does not keep alive.
inline Tensor on_host(const Tensor& tensor) {
  const c10::Storage& held = tensor.storage();
  c10::Storage storage({}, held.nbytes(), c10::DataPtr(held.mutable_data(), c10::kCPU),
                       c10::GetCPUAllocator(), /*resizable=*/true);
  Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  if (capture) memory().need(static_cast<char*>(held.mutable_data()));
  return view;
}

// Returns `value` with each of its tensors replaced.
inline IValue mapped(const IValue& value, const std::function<Tensor(const Tensor&)>& change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(mapped(item, change));
  return list;
}

inline std::vector<Tensor> tensors_in(const Values& values) {
  std::vector<Tensor> found;
  for (const IValue& value : values)
    mapped(value, [&](const Tensor& tensor) { return found.emplace_back(tensor); });
  return found;
}

inline void swap_generators() {
  at::Generator host = at::detail::getDefaultCPUGenerator();
  const Tensor before = host.get_state();
  host.set_state(generator().get_state());
  generator().set_state(before);
}

// Runs the CPU kernel, and makes up for the ways in which it differs from CUDA's.
inline Values run_on_cpu(const c10::OperatorHandle& op, Values stack) {
  const std::string& name = op.schema().name();
  if ((name == "aten::_softmax" || name == "aten::_log_softmax") && stack[2].toBool())
    stack = {stack[0].toTensor().to(c10::kFloat), stack[1], false};
  bool channels_last = false;  // cuDNN answers in that layout if its input or its filter has it
  if (name.starts_with("aten::convolution"))
    for (const int at : {0, 1}) {
      const Tensor& operand = stack[at + (name != "aten::convolution")].toTensor();
      channels_last |= operand.suggest_memory_format() != c10::MemoryFormat::Contiguous;
    }
  const bool draws = op.hasTag(at::Tag::nondeterministic_seeded);
  TORCH_CHECK(!draws || !state.capture_is_broken,
              "Offset increment outside graph capture encountered unexpectedly");
  if (draws) swap_generators();
  op.callBoxed(stack);
  if (draws) swap_generators();
  if (channels_last)
    for (IValue& result : stack)
      result = mapped(result, [](const Tensor& map) {
        using enum c10::MemoryFormat;
        return map.dim() < 4 ? map : map.contiguous(map.dim() == 4 ? ChannelsLast : ChannelsLast3d);
      });
  return stack;
}

// Raises if devices are mixed, counts a wait if there is one, and returns the call's device.
inline c10::Device check(const c10::OperatorHandle& op, const Values& arguments) {
  static const std::set<std::string> reading{
      "_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique",
      "_unique2", "unique_dim", "unique_consecutive", "repeat_interleave", "histc"};
  const std::string name = op.schema().name().substr(sizeof "aten:");
  const bool copies = name == "copy_", indexes = name == "index" || name == "_index_put_impl_";
  std::optional<c10::Device> device;
  bool waits = reading.contains(name);
  for (const Tensor& tensor : tensors_in(arguments)) {
    const bool is_index = indexes && !tensor.is_floating_point();
    if (tensor.is_cuda()) {
      TORCH_CHECK(copies || !device || device == tensor.device(), name,
                  ": Expected all tensors to be on the same device, but found two GPUs");
      device = tensor.device();
    } else if (copies) {
      waits = capture || !arguments[2].toBool();  // unless it is non_blocking
    } else if (tensor.dim() > 0) {
      TORCH_CHECK(is_index, name,
                  ": Expected all tensors to be on the same device, but found cuda and cpu");
      waits = true;
    }
  }
  if (indexes)
    for (const Tensor& index : tensors_in({arguments[1]})) waits |= index.dtype() == c10::kBool;
  if (waits) host_waits(name);
  return device.value_or(c10::Device(c10::kCUDA, this_device));
}

// Gives `tensor` the shape and values that a kernel left in `view`, if it resized that.
inline void follow(const Tensor& tensor, const Tensor& view) {
  const bool moved = view.storage().data() != tensor.storage().data();
  c10::TensorImpl& own = *tensor.unsafeGetTensorImpl();
  if (moved) {
    const Tensor room = empty(view.sizes(), view.strides(), view.scalar_type(), tensor.device());
    own.set_storage_keep_dtype(room.storage());
    on_host(room).copy_(view);
    view.unsafeGetTensorImpl()->set_storage_keep_dtype(on_host(room).storage());
  }
  if (moved || view.sizes() != tensor.sizes())
    own.set_sizes_and_strides(view.sizes(), view.strides(), view.storage_offset());
}

inline void launch(const c10::OperatorHandle& op, Values* stack) {
  const DeviceTime time;
  const BelowAutograd below;
  const c10::FunctionSchema& schema = op.schema();
  const Values given = torch::jit::pop(*stack, schema.arguments().size());
  const c10::Device device = check(op, given);

  int64_t bytes = 0;
  std::map<c10::TensorImpl*, Tensor> views;
  Values arguments;
  for (const IValue& value : given)
    arguments.push_back(value.isDevice() ? c10::Device(c10::kCPU) : mapped(value, [&](auto& each) {
      if (!each.is_cuda())  // a graph keeps the value of a scalar, and not its address
        return capture && !each.unsafeGetTensorImpl()->is_wrapped_number() ? each.clone() : each;
      bytes += each.nbytes();
      return views.try_emplace(each.unsafeGetTensorImpl(), on_host(each)).first->second;
    }));
  const Values results = run_on_cpu(op, arguments);
  for (const Tensor& tensor : tensors_in(given))
    if (tensor.is_cuda()) follow(tensor, views[tensor.unsafeGetTensorImpl()]);

  std::vector<Tensor> made;
  for (size_t at = 0; at < results.size(); ++at) {
    if (const c10::AliasInfo* alias = schema.returns()[at].alias_info()) {
      for (size_t each = 0; each < given.size(); ++each)
        if (const c10::AliasInfo* own = schema.arguments()[each].alias_info(); own && *own == *alias)
          stack->push_back(given[each]);
      continue;
    }
    stack->push_back(mapped(results[at], [&](const Tensor& result) {
      const Tensor room = empty(result.sizes(), result.strides(), result.scalar_type(), device);
      made.push_back(on_host(room).copy_(result));
      bytes += room.nbytes();
      return room;
    }));
  }
  if (bytes) count_launch(schema.name(), device.index(), bytes);
  if (capture) state.recording->push_back({op, arguments, made});
}

inline void run_again(const Recorded& call) {
  const std::vector<Tensor> found = tensors_in(run_on_cpu(call.op, call.arguments));
  for (size_t at = 0; at < call.results.size(); ++at) call.results[at].copy_(found[at]);
}

// For views and the like, whose CPU kernels only describe memory.
inline void describe(const c10::OperatorHandle& op, Values* stack) {
  const c10::DeviceGuard on(stack->at(stack->size() - op.schema().arguments().size()).toTensor().device());
  op.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
}

}  // namespace pretend
