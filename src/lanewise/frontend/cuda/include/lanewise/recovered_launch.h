// A launch with an error in its stream or its arguments is read again as `kernel % $(grid, block)`, which fits its place.
#pragma once

struct $ {
    $(dim3 grid, dim3 block);
};
template <class F> void operator%(F* kernel, $ configuration) {}
