// What the variants share: the choice among them, and memory.
#pragma once

#include <string>

#include "api/common.h"

namespace sanain {

// The instruction sets that this build and this processor both have, best first.
std::vector<std::string> instruction_sets();
const std::string& instruction_set();
void use_instruction_set(const std::string& name);

// Whether products of bfloat16 are wanted where a call offers them. They are faster with AMD's
// AVX512-BF16. The portable variant emulates them on request, for the tests.
bool takes_half_products();
void emulate_half_products(bool emulate);

}  // namespace sanain

// The variant of a SANAIN_KERNEL for this number type and the instruction set in use.
#ifdef __x86_64__
#define SANAIN_PICK(name, doubles)                 \
  ((doubles)                       ? portable_double::name \
   : instruction_set() == "avx512" ? avx512::name  \
   : instruction_set() == "avx2"   ? avx2::name    \
                                   : portable::name)
#else
#define SANAIN_PICK(name, doubles) ((doubles) ? portable_double::name : portable::name)
#endif
