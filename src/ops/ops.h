#pragma once

// The whole operator library, for importers.

#include "ops/convolution.h"
#include "ops/grid_sample.h"
#include "ops/indexing.h"
#include "ops/known.h"
#include "ops/linear.h"
#include "ops/ordering.h"
#include "ops/pointwise.h"
#include "ops/pooling.h"
#include "ops/random.h"
#include "ops/recurrent.h"
#include "ops/reduction.h"
#include "ops/resize.h"
#include "ops/rounding.h"
#include "ops/shape.h"
