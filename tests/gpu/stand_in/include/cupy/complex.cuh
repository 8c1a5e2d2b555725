// What mkscale's kernels use of CUDA and of CuPy's header, for the host's compiler.
// It includes nothing: <complex> would take most of the time of each of a hundred compilations.
#define __global__
struct Index { long long x, y, z; };
static Index gridDim, blockDim, blockIdx, threadIdx;

template <class T> struct complex {
    T re, im;
    T real() const { return re; }
    T imag() const { return im; }
};
#define OPERATOR(sign, Left, Right, ...) \
    template <class T> complex<T> operator sign(Left a, Right b) { return {__VA_ARGS__}; }
OPERATOR(+, complex<T>, complex<T>, a.re + b.re, a.im + b.im)
OPERATOR(+, complex<T>, T, a.re + b, a.im)
OPERATOR(+, T, complex<T>, a + b.re, b.im)
OPERATOR(-, complex<T>, complex<T>, a.re - b.re, a.im - b.im)
OPERATOR(-, complex<T>, T, a.re - b, a.im)
OPERATOR(-, T, complex<T>, a - b.re, -b.im)
OPERATOR(*, complex<T>, complex<T>, a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)
OPERATOR(*, complex<T>, T, a.re * b, a.im * b)
OPERATOR(*, T, complex<T>, a * b.re, a * b.im)

// A constructor, since only braces have their arguments evaluated from left to right.
struct EachThread {
    template <class... Arguments> EachThread(void (*kernel)(Arguments...), Arguments... arguments) {
        for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
            for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
                for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
                    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
                        kernel(arguments...);
    }
};

// The `words` are the grid's three sizes, the block's size, and then the kernel's arguments.
template <class... Arguments>
void launch(void (*kernel)(Arguments...), long long* words) {
    gridDim = {*words++, *words++, *words++};
    blockDim = {*words++, 1};
    EachThread{kernel, (Arguments)*words++...};
}
