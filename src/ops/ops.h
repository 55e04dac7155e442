#pragma once

// The whole operator library, for importers.

#include "ops/convolution.h"
#include "ops/counted.h"
#include "ops/einsum.h"
#include "ops/fourier.h"
#include "ops/grid_sample.h"
#include "ops/heads.h"
#include "ops/indexing.h"
#include "ops/known.h"
#include "ops/linear.h"
#include "ops/ordering.h"
#include "ops/pointwise.h"
#include "ops/pooling.h"
#include "ops/quantization.h"
#include "ops/random.h"
#include "ops/recurrent.h"
#include "ops/reduction.h"
#include "ops/regions.h"
#include "ops/resize.h"
#include "ops/rounding.h"
#include "ops/shape.h"
