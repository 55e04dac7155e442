#pragma once

// What CUDA C has built in, for a kernel that the stand-in compiles for the processor.

#include <math.h>  // NOLINT(modernize-deprecated-headers): kernels call these without std::

#include "services.h"

// NOLINTBEGIN: these names are CUDA's
extern "C" {
stand_in::Services* services;
}

#define threadIdx (services->thread)
#define blockIdx (services->block)
#define gridDim (services->grid)
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __cvta_generic_to_shared(x) ((x) - services->shared)
#define __syncthreads() services->barrier()
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)

// A device faults on a vector that is not aligned to its size, and so does the stand-in.
template <class Element>
struct alignas(4 * sizeof(Element)) Four {
  Element x, y, z, w;
};
using char4 = Four<signed char>;
using short4 = Four<short>;
using int4 = Four<int>;
using float4 = Four<float>;
struct alignas(8) int2 {
  int x, y;
};
// NOLINTEND

template <class... Values>
void inline_ptx(const char* text, Values&... values) {
  void* const operands[] = {&values...,
                            nullptr};  // NOLINT(modernize-avoid-c-arrays): no header, for a quick compilation
  services->execute(text, operands);
}
