#include "runtime/vector_call.h"

#ifdef __AVX2__
template void strop::call_on_vectors<strop::Vector256>(void*, void*, const void*, int64_t);
#endif
