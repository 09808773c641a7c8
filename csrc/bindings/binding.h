// What the bindings share. They take DLPack arrays, so they need none of torch's headers and
// outlive a torch upgrade. sanain_fast/ops has checked the shapes and allocated the results.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "../api/common.h"
#include "../runtime.h"

namespace nb = nanobind;

namespace sanain {

using Array = nb::ndarray<nb::c_contig>;  // None gives one that is not valid

constexpr nb::dlpack::dtype kBfloat16{std::uint8_t(nb::dlpack::dtype_code::Bfloat), 16, 1};

// Hands out the memory of a call's arrays, which must have the first one's type and device.
class Arrays {
 public:
  explicit Arrays(const Array& lead, int device = nb::device::cpu::value, bool halves_too = false)
      : type_(lead.is_valid() ? lead.dtype() : nb::dlpack::dtype{}), device_(device) {
    if (!lead.is_valid() || lead.ndim() < 3 || lead.device_type() != device ||
        !(doubles() || type_ == nb::dtype<float>() || (halves_too && halves())))
      throw nb::type_error("expected a float32 or float64 feature map on the kernel's device");
  }

  // For feature maps that may also be bfloat16. The kernel's other arrays are then `widened`.
  static Arrays maps(const Array& lead) { return Arrays(lead, nb::device::cpu::value, true); }

  // For a first array that may have no spatial axes.
  static Arrays numbers(const Array& lead) {
    if (!lead.is_valid() || lead.ndim() < 2)
      throw nb::type_error("expected an array with a batch and channels");
    return Arrays(lead.dtype() == nb::dtype<double>() ? nb::dtype<double>() : nb::dtype<float>());
  }

  Arrays widened() const {
    Arrays wide = *this;
    if (halves()) wide.type_ = nb::dtype<float>();
    return wide;
  }

  bool doubles() const { return type_ == nb::dtype<double>(); }
  bool halves() const { return type_ == kBfloat16; }

  void* operator()(const Array& array) const {
    if (!array.is_valid()) return nullptr;
    if (array.dtype() != type_ || array.device_type() != device_)
      throw nb::type_error("a kernel's arrays must share their dtype and device");
    return array.data();
  }

  void* fresh(const Array& array) const {
    if (array.is_valid()) prefer_huge_pages(array.data(), array.nbytes());
    return (*this)(array);
  }

 private:
  explicit Arrays(nb::dlpack::dtype type) : type_(type), device_(nb::device::cpu::value) {}

  nb::dlpack::dtype type_;
  int device_;
};

inline Extent spatial(const Array& array) {
  Extent size{1, 1, 1};
  for (size_t a = 2; a < array.ndim(); ++a) size.at(a + 3 - array.ndim()) = array.shape(a);
  return size;
}

using NumberedActivation = std::tuple<int, double>;  // the function's number, and its leak

inline Activation activation_of(const NumberedActivation& given) {
  const auto [number, leak] = given;
  if (number < 0 || number > int(Function::leaky_relu))
    throw nb::value_error("an activation must be a known one");
  return {Function(number), leak};
}

// Defines a function whose arrays may be None, and are never copied to make them fit.
template <typename Result, typename... Args>
void define(nb::module_& module, const char* name, Result (*function)(Args...)) {
  module.def(name, function, (void(sizeof(Args)), nb::arg().noconvert().none())...);
}

// A static one of these adds its file's functions to the module.
struct Binding {
  explicit Binding(void (*add)(nb::module_&)) { all().push_back(add); }

  static std::vector<void (*)(nb::module_&)>& all() {
    static std::vector<void (*)(nb::module_&)> bindings;
    return bindings;
  }
};

}  // namespace sanain
