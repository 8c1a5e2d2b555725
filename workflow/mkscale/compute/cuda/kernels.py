"""The steps around cuFFT, each of which reads and writes its arrays only once."""

from dataclasses import replace

from mkscale.compute.cuda.launch import Kernel

# A column is a voxel.
UNPACK = Kernel(
    "unpack",
    "const unsigned char* bits, long long planes, long long bytes, unsigned char* phases",
    """
    int phase = 0;
    for (int plane = 0; plane < planes; plane++) {
        const int byte = bits[(row * planes + plane) * bytes + column / 8];
        phase |= (byte >> (7 - column % 8) & 1) << plane;
    }
    phases[row * columns + column] = phase;
    """,
)

# A column is a part of the sample's count and highest phase.
MASK = Kernel(
    "mask",
    "const unsigned char* phases, long long voxels, long long wanted, "
    "float* masks, double* counts, unsigned char* highest",
    """
    int count = 0, most = 0;
    for (long long voxel = column; voxel < voxels; voxel += columns) {
        const int phase = phases[row * voxels + voxel];
        masks[row * voxels + voxel] = phase == wanted;
        count += phase == wanted;
        most = phase > most ? phase : most;
    }
    counts[row * columns + column] = count;
    highest[row * columns + column] = most;
    """,
)

# A column is a frequency.
SQUARE = Kernel(
    "square",
    "const complex<float>* spectra, const float* weights, float* power",
    """
    const complex<float> value = spectra[row * columns + column];
    const float square = value.real() * value.real() + value.imag() * value.imag();
    power[row * columns + column] = square * weights[column];
    """,
)

# A column is a part of the row's two sums of squares.
CENTRE = Kernel(
    "centre",
    "const float* values, const float* offset, long long width, float* out, double* squares",
    """
    float before = 0, after = 0;
    for (long long place = column; place < width; place += columns) {
        const float value = values[row * width + place], centred = value - offset[place];
        out[row * width + place] = centred;
        before += value * value;
        after += centred * centred;
    }
    squares[2 * row * columns + column] = before;
    squares[(2 * row + 1) * columns + column] = after;
    """,
)

# It has a single row, which adds up `count` rows of the values.
ADD_ROWS = Kernel(
    "add_rows",
    "const float* values, long long count, double* total",
    """
    double sum = 0;
    for (long long index = 0; index < count; index++) sum += values[index * columns + column];
    total[column] += sum;
    """,
)

# A column is a part of the product of two rows.
DOT = Kernel(
    "dot",
    "const number* one, const number* other, long long width, double* sums",
    """
    number sum = 0;
    for (long long place = column; place < width; place += columns)
        sum += one[row * width + place] * other[row * width + place];
    sums[row * columns + column] = sum;
    """,
)
DOUBLE_DOT = replace(DOT, real="double")
