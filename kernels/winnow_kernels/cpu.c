/* A decode step's ops, for float32 on a CPU. cpu.py calls them. */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int64_t index_t;
typedef float floats16 __attribute__((vector_size(64), aligned(4), may_alias));
typedef uint32_t bits16 __attribute__((vector_size(64), aligned(4), may_alias));
typedef float floats8 __attribute__((vector_size(32)));
typedef float floats4 __attribute__((vector_size(16)));

#define INLINE static inline __attribute__((always_inline))
#define PRAGMA(words) _Pragma(#words)
/* Waking the other threads costs more than one takes for fewer values. */
#define ROWS_IN_PARALLEL(values) PRAGMA(omp parallel for if ((values) > 32768))

/* expf to within two units in the last place, in a form that compilers vectorise. NaN stays. */
INLINE float exp_of(float x) {
    float within = x < -87.0f ? -87.0f : x > 88.0f ? 88.0f : x;
    float shifted = within * 1.44269504f + 12582912.0f; /* its low bits are the rounded exponent */
    float whole = shifted - 12582912.0f, scale;
    float r = within - whole * 0.693359375f + whole * 2.12194440e-4f, sum = 1.0f / 5040;
    sum = sum * r + 1.0f / 720;
    sum = sum * r + 1.0f / 120;
    sum = sum * r + 1.0f / 24;
    sum = sum * r + 1.0f / 6;
    sum = ((sum * r + 0.5f) * r + 1.0f) * r + 1.0f;
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    memcpy(&scale, &bits, sizeof scale);
    return x < -80.0f ? 0.0f : sum * scale; /* no denormals, on which a CPU is slow */
}

INLINE float dot(const float *a, const float *b, index_t size) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (index_t i = 0; i < size; i++) sum += a[i] * b[i];
    return sum;
}

INLINE float highest(const float *x, index_t size) {
    float top = -1e30f;
#pragma omp simd reduction(max : top)
    for (index_t i = 0; i < size; i++) top = x[i] > top ? x[i] : top;
    return top;
}

INLINE void rms_norm(const float *x, const float *weight, float *out, index_t size, float eps) {
    float scale = 1 / sqrtf(dot(x, x, size) / size + eps);
#pragma omp simd
    for (index_t i = 0; i < size; i++) out[i] = x[i] * scale * weight[i];
}

void add_rms_norm(const float *x, const float *residual, const float *weight, float *total,
                  float *out, index_t rows, index_t width, double eps) {
    ROWS_IN_PARALLEL(rows * width)
    for (index_t row = 0; row < rows; row++) {
        index_t at = row * width;
        if (residual) {
#pragma omp simd
            for (index_t i = at; i < at + width; i++) total[i] = x[i] + residual[i];
        }
        rms_norm(total + at, weight, out + at, width, eps);
    }
}

void swiglu(const float *gate_up, float *out, index_t rows, index_t width) {
    ROWS_IN_PARALLEL(rows * width)
    for (index_t row = 0; row < rows; row++) {
        const float *gate = gate_up + 2 * row * width, *up = gate + width;
#pragma omp simd
        for (index_t i = 0; i < width; i++)
            out[row * width + i] = gate[i] / (1 + exp_of(-gate[i])) * up[i];
    }
}

/* In place. q, k and v have `stride` values a token. With no caches, v and places are unused. */
void rotate(float *q, float *k, const float *v, index_t stride, const float *cos_sin,
            const index_t *positions, const float *q_norm, const float *k_norm, double eps,
            float *k_cache, float *v_cache, const index_t *places, index_t tokens, index_t heads,
            index_t kv_heads, index_t dim) {
    ROWS_IN_PARALLEL(tokens * heads * dim)
    for (index_t token = 0; token < tokens; token++) {
        const float *cosines = cos_sin + positions[token] * dim, *sines = cosines + dim / 2;
        for (index_t head = 0; head < heads + kv_heads; head++) {
            float *low = (head < heads ? q + head * dim : k + (head - heads) * dim) + token * stride;
            float *high = low + dim / 2;
            if (q_norm) rms_norm(low, head < heads ? q_norm : k_norm, low, dim, eps);
#pragma omp simd
            for (index_t i = 0; i < dim / 2; i++) {
                float a = low[i], b = high[i];
                low[i] = a * cosines[i] - b * sines[i];
                high[i] = b * cosines[i] + a * sines[i];
            }
        }
        if (k_cache) {
            index_t size = kv_heads * dim;
            memcpy(k_cache + places[token] * size, k + token * stride, size * sizeof(float));
            memcpy(v_cache + places[token] * size, v + token * stride, size * sizeof(float));
        }
    }
}

INLINE float sum_of(floats16 x) {
    union { floats16 all; floats8 half[2]; } wide = {x};
    union { floats8 all; floats4 half[2]; } narrow = {wide.half[0] + wide.half[1]};
    floats4 last = narrow.half[0] + narrow.half[1];
    return (last[0] + last[2]) + (last[1] + last[3]);
}

/* One query over the keys from `first` to `end`, which lie at `places`. A head is `vectors` long. */
INLINE void attend(const floats16 *query, const float *k, const float *v, const index_t *places,
                   index_t first, index_t end, float *weights, floats16 *out, int vectors) {
    float scale = 1 / sqrtf(16 * vectors), total = 0;
    for (index_t t = first; t < end; t++) {
        const floats16 *key = (const floats16 *)(k + places[t]);
        floats16 products = query[0] * key[0];
        for (int i = 1; i < vectors; i++) products += query[i] * key[i];
        weights[t] = sum_of(products) * scale;
    }
    float top = highest(weights + first, end - first);
#pragma omp simd reduction(+ : total)
    for (index_t t = first; t < end; t++) total += weights[t] = exp_of(weights[t] - top);
    floats16 sum[8] = {{0}};
    for (index_t t = first; t < end; t++)
        for (int i = 0; i < vectors; i++) sum[i] += weights[t] * ((const floats16 *)(v + places[t]))[i];
    for (int i = 0; i < vectors; i++) out[i] = sum[i] / total;
}

/* For heads of 64 or 128. A thread takes one key head of a sample, which stays in its cache for all
   of the queries. */
void paged_attention(const float *q, index_t stride, const float *k, const float *v, float *out,
                     const int32_t *table, index_t table_stride, const int32_t *lengths,
                     const int32_t *starts, index_t window, index_t samples, index_t page,
                     index_t heads, index_t kv_heads, index_t dim) {
#pragma omp parallel for schedule(dynamic)
    for (index_t task = 0; task < samples * kv_heads; task++) {
        index_t sample = task / kv_heads, kv_head = task % kv_heads, group = heads / kv_heads;
        index_t length = lengths[sample], *places = malloc(length * sizeof *places + 1);
        float *weights = malloc(length * sizeof *weights + 1);
        for (index_t t = 0; t < length; t += page) {
            index_t first = table[sample * table_stride + t / page] * page;
            for (index_t i = 0; i < page && t + i < length; i++)
                places[t + i] = ((first + i) * kv_heads + kv_head) * dim;
        }
        for (index_t row = starts[sample]; row < starts[sample + 1]; row++) {
            index_t end = length - (starts[sample + 1] - 1 - row);
            index_t first = window && end > window ? end - window : 0;
            for (index_t head = kv_head * group; head < (kv_head + 1) * group; head++) {
                const floats16 *query = (const floats16 *)(q + row * stride + head * dim);
                floats16 *result = (floats16 *)(out + (row * heads + head) * dim);
                /* With a constant size, the sums stay in registers. */
                if (dim == 64) attend(query, k, v, places, first, end, weights, result, 4);
                else attend(query, k, v, places, first, end, weights, result, 8);
            }
        }
        free(places);
        free(weights);
    }
}

/* For each block of logits: its highest, and the sums of exp(logit - highest), as they are and as
   the temperature and the cutoff leave them. */
void block_sums(const float *logits, const float *temperatures, const float *cutoffs, float *tops,
                float *raw, float *mass, index_t rows, index_t blocks, index_t size) {
    ROWS_IN_PARALLEL(rows * blocks * size)
    for (index_t block = 0; block < rows * blocks; block++) {
        const float *x = logits + block * size;
        float scale = 1 / fmaxf(temperatures[block / blocks], 1e-6f), top = highest(x, size);
        float cutoff = cutoffs ? cutoffs[block / blocks] : -INFINITY, plain = 0, kept = 0;
#pragma omp simd reduction(+ : plain, kept)
        for (index_t i = 0; i < size; i++) {
            plain += exp_of(x[i] - top);
            kept += x[i] >= cutoff ? exp_of((x[i] - top) * scale) : 0;
        }
        tops[block] = top, raw[block] = plain, mass[block] = kept;
    }
}

/* So many rows of x times one panel of 64 outputs. Each 32 bits of it hold two bfloat16 weights:
   those of outputs i and i + 16. */
INLINE void multiply(const float *x, const bits16 *panel, float *out, index_t inputs,
                     index_t outputs, int rows) {
    floats16 sums[6][4] = {{{0}}};
    for (index_t i = 0; i < inputs; i++, panel += 2) {
        __builtin_prefetch(panel + 64), __builtin_prefetch(panel + 65);
        floats16 weights[4] = {(floats16)(panel[0] << 16), (floats16)(panel[0] & 0xFFFF0000),
                               (floats16)(panel[1] << 16), (floats16)(panel[1] & 0xFFFF0000)};
        for (int row = 0; row < rows; row++)
            for (int j = 0; j < 4; j++) sums[row][j] += x[row * inputs + i] * weights[j];
    }
    for (int row = 0; row < rows; row++)
        for (int j = 0; j < 4; j++) ((floats16 *)(out + row * outputs))[j] = sums[row][j];
}

/* x @ weight.T, from weights that bfloat16 holds exactly. Its sums need the 32 registers of
   AVX-512. A task is a panel and 66 rows, which both stay in the L2 cache. */
void linear(const float *x, const bits16 *panels, float *out, index_t rows, index_t inputs,
            index_t outputs) {
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (index_t first = 0; first < rows; first += 66)
        for (index_t column = 0; column < outputs; column += 64)
            for (index_t row = first; row < rows && row < first + 66; row += 6) {
                const bits16 *panel = panels + column / 32 * inputs;
                float *part = out + row * outputs + column;
#define MULTIPLY(count) multiply(x + row * inputs, panel, part, inputs, outputs, count)
                switch (rows - row) {
                case 1: MULTIPLY(1); break;
                case 2: MULTIPLY(2); break;
                case 3: MULTIPLY(3); break;
                case 4: MULTIPLY(4); break;
                case 5: MULTIPLY(5); break;
                default: MULTIPLY(6);
                }
            }
}
