// A program: calls of the module's own functions, recorded once and then run without Python.
//
// A call names each array by the number of a slot, which has a type and a shape. A run is given a
// few arrays, and each slot is one of those or a part of one. sanain_fast/ops/native/program.py
// records the calls and places the slots.
#pragma once

#include <nanobind/stl/optional.h>

#include <functional>
#include <optional>

#include "binding.h"

namespace sanain {

struct Program {
  using Slots = std::vector<Array>;

  struct Slot {
    std::size_t array;
    Index offset;  // in bytes, or -1 for the array itself
    nb::dlpack::dtype type;
    std::vector<std::size_t> shape;
  };

  std::vector<Slot> slots;
  std::vector<std::function<void(const Slots&)>> calls;
};

// How an argument of a function is given for the record, is kept, and is passed on in a run.
template <typename T>
struct Recorded {
  using Given = T;
  using Kept = T;
  static const T& passed(const T& kept, const Program::Slots&) { return kept; }
};

// Whoever records a call keeps such an object alive.
template <typename T>
struct Recorded<const T&> {
  using Given = const T&;
  using Kept = std::reference_wrapper<const T>;
  static const T& passed(const T& kept, const Program::Slots&) { return kept; }
};

template <>
struct Recorded<Array> {
  using Given = std::optional<std::size_t>;
  using Kept = Given;
  static Array passed(const Kept& slot, const Program::Slots& slots) {
    return slot ? slots.at(*slot) : Array();
  }
};

// Defines a function, and `record_<name>(program, ...)`, which adds a call of it to a program.
template <typename Result, typename... Args>
void define_recordable(nb::module_& module, const char* name, Result (*function)(Args...)) {
  define(module, name, function);
  const auto record = [function](Program& program, typename Recorded<Args>::Given... given) {
    const std::tuple<typename Recorded<Args>::Kept...> kept(given...);
    program.calls.push_back([function, kept](const Program::Slots& slots) {
      std::apply([&](const auto&... each) { function(Recorded<Args>::passed(each, slots)...); },
                 kept);
    });
  };
  module.def((std::string("record_") + name).c_str(), record, nb::arg(),
             (void(sizeof(Args)), nb::arg().none())...);
}

}  // namespace sanain
