// What mkscale's kernels use of CUDA and of CuPy's header, for the host's compiler.
#include <complex>
#include <tuple>
using std::complex;
#define __global__
struct Index { long long x, y; };
static Index gridDim, blockDim, blockIdx, threadIdx;

// The `words` are the grid's two sizes, the block's size, and then the kernel's arguments.
template <class... Arguments>
void launch(void (*kernel)(Arguments...), long long* words) {
    gridDim = {*words++, *words++};
    blockDim = {*words++, 1};
    const std::tuple<Arguments...> arguments{(Arguments)*words++...};
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
            for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
                std::apply(kernel, arguments);
}
