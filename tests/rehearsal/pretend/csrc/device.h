// What torch asks of a CUDA build: two devices, their streams, and their random numbers.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "memory.h"

namespace pretend {

inline at::Generator& generator() {  // both devices share it
  static at::Generator shared = at::detail::createCPUGenerator();
  return shared;
}

struct Guard : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  using Device = c10::Device;
  using Stream = c10::Stream;

  c10::DeviceIndex deviceCount() const noexcept override { return kDevices; }
  Device getDevice() const override { return {c10::kCUDA, this_device}; }
  void setDevice(Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) this_device = device.index();
  }
  Device exchangeDevice(Device device) const override {
    const Device before = getDevice();
    setDevice(device);
    return before;
  }

  Stream getDefaultStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream getStream(Device device) const noexcept override {
    if (!device.has_index()) device = getDevice();
    return Stream(Stream::UNSAFE, device, this_stream[device.index()]);
  }
  Stream exchangeStream(Stream stream) const noexcept override {
    const Stream before = getStream(stream.device());
    this_stream[before.device_index()] = stream.id();
    return before;
  }

  // All work is done at once, so events order nothing. Autograd uses them to change streams.
  void record(void**, const Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  bool queryEvent(void*) const override { return true; }
  void block(void*, const Stream& waiting) const override {
    TORCH_CHECK(!capture || waiting.id() != 0, "the default stream would depend on a capture");
  }
};

struct Hooks : at::CUDAHooksInterface {
  explicit Hooks(at::CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  int getNumGPUs() const override { return kDevices; }
  c10::DeviceIndex deviceCount() const override { return kDevices; }
  c10::DeviceIndex current_device() const override { return this_device; }
  c10::DeviceIndex getCurrentDevice() const override { return this_device; }
  c10::Allocator* getCUDADeviceAllocator() const override { return &memory(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override { return generator(); }
  at::Generator getNewGenerator(c10::DeviceIndex) const override {
    return at::detail::createCPUGenerator();
  }
};

}  // namespace pretend
