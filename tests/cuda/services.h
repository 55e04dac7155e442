#pragma once

namespace stand_in {

struct Place {
  unsigned x = 0;
};

/// What a kernel gets from the stand-in.
struct Services {
  Place thread;
  Place block;
  Place grid;
  char* shared = nullptr;
  void (*barrier)() = nullptr;
  /// One instruction of PTX, with the addresses of %0, %1 and so on.
  void (*execute)(const char* text, void* const* operands) = nullptr;
};

}  // namespace stand_in
