#pragma once

// The whole operator library, for importers.

#include "ops/indexing.h"
#include "ops/known.h"
#include "ops/linear.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/shape.h"
#include "ops/window.h"
