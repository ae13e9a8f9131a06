// Device functions for quantiles.texpr. NVRTC compiles this file when that one is built.

__device__ float normal_quantile(float p) { return normcdfinvf(p); }

// Leaves the least of the three values first, and the greatest last.
__device__ void sort_three(float* values) {
    for (int step = 0; step < 3; ++step) {
        const int i = step % 2;
        const float low = fminf(values[i], values[i + 1]);
        values[i + 1] = fmaxf(values[i], values[i + 1]);
        values[i] = low;
    }
}
