#include "runtime/vector_call.h"

#ifdef __AVX512F__
template void strop::call_on_vectors<strop::Vector512>(void*, void*, const void*, int64_t);
#endif
