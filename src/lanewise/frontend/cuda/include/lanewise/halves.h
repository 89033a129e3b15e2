// What is precompiled for a source that uses 16-bit floats.
#include "standard_library.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
