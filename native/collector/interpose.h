// Sends other libraries' calls of a function to one of ours.
#pragma once

#include <string_view>

#include "common/library.h"

namespace ks {

// Covers the libraries that have bound `name` already, those that will, and dlsym. It misses an address that a program
// took from dlsym earlier, and does nothing where the system forbids writing to a library's tables.
void interpose(const char* name, void* original, void* replacement);

// The same for each function of `from` whose name has this prefix, and which `to` has too.
void redirect(const Library& from, const Library& to, std::string_view prefix);

}  // namespace ks
