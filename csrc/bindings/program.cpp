#include "program.h"

#include <stdexcept>

namespace sanain {
namespace {

// Returns the new slot's number. Its numbers are bfloat16, float or double, or else int64.
std::size_t add_slot(Program& program, std::size_t array, Index offset, bool floating,
                     int item_bytes, std::vector<std::size_t> shape) {
  const auto type = !floating         ? nb::dtype<std::int64_t>()
                    : item_bytes == 2 ? kBfloat16
                    : item_bytes == 4 ? nb::dtype<float>()
                                      : nb::dtype<double>();
  program.slots.push_back({array, offset, type, std::move(shape)});
  return program.slots.size() - 1;
}

Array array_in(const Program::Slot& slot, const Array& given) {
  const std::vector<std::size_t>& shape = slot.shape;
  if (!given.is_valid() || given.device_type() != nb::device::cpu::value)
    throw std::invalid_argument("a program needs each of its arrays, on the CPU");
  if (slot.offset < 0) {
    bool fits = given.dtype() == slot.type && given.ndim() == shape.size();
    for (std::size_t a = 0; fits && a < shape.size(); ++a) fits = given.shape(a) == shape[a];
    if (!fits) throw std::invalid_argument("an array must have the type and shape of its slot");
    return given;
  }
  std::size_t bytes = slot.type.bits / 8;
  for (std::size_t size : shape) bytes *= size;
  if (slot.offset + bytes > given.nbytes())
    throw std::invalid_argument("an array must have room for the slots that lie in it");
  return Array(static_cast<char*>(given.data()) + slot.offset, shape.size(), shape.data(), {},
               nullptr, slot.type, nb::device::cpu::value);
}

void run(const Program& program, std::vector<Array> arrays) {
  Program::Slots slots;
  slots.reserve(program.slots.size());
  for (const Program::Slot& slot : program.slots)
    slots.push_back(array_in(slot, arrays.at(slot.array)));
  for (const auto& call : program.calls) call(slots);
}

const Binding binding([](nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def(nb::init<>())
      .def("slot", add_slot)
      .def("run", run, nb::arg().noconvert());
});

}  // namespace
}  // namespace sanain
