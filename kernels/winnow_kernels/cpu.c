/* A decode step's ops, for float32 on a CPU. cpu.py calls them. */

#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* The floats in a register. Compilers turn a wider vector into scalar code. */
#if defined(__AVX512F__)
#define LANES 16
#define EVERY_OTHER(i) FOUR_FROM(i), FOUR_FROM(i + 8), FOUR_FROM(i + 16), FOUR_FROM(i + 24)
#elif defined(__AVX2__)
#define LANES 8
#define EVERY_OTHER(i) FOUR_FROM(i), FOUR_FROM(i + 8)
#else
#define LANES 4
#define EVERY_OTHER(i) FOUR_FROM(i)
#endif
#define FOUR_FROM(i) i, i + 2, i + 4, i + 6

const int lanes = LANES;

typedef int64_t index_t;
typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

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

/* The sums of neighbouring lanes: a's, then b's. */
INLINE floats pair_sums(floats a, floats b) {
#ifdef __clang__
#define PICK(i) __builtin_shufflevector(a, b, EVERY_OTHER(i))
#else
#define PICK(i) __builtin_shuffle(a, b, (words){EVERY_OTHER(i)})
#endif
    return PICK(0) + PICK(1);
}

/* From here on a head is `vectors` long, and one token's keys or values are `step` vectors from the
   next one's. */
#define PAGE 16

INLINE void score_page(const floats *query, const floats *keys, float *scores, index_t step,
                       int vectors) {
    for (int first = 0; first < PAGE; first += LANES) {
        floats sums[LANES];
#pragma GCC unroll 16
        for (int t = 0; t < LANES; t++, keys += step) {
            sums[t] = query[0] * keys[0];
            for (int i = 1; i < vectors; i++) sums[t] += query[i] * keys[i];
        }
#pragma GCC unroll 4
        for (int left = LANES / 2; left; left /= 2)
#pragma GCC unroll 8
            for (int t = 0; t < left; t++) sums[t] = pair_sums(sums[2 * t], sums[2 * t + 1]);
        *(floats *)(scores + first) = sums[0] * (1 / sqrtf(LANES * vectors));
    }
}

/* Adds a page's values from `first` to `end`, as far as it holds those, by their weights. */
INLINE void add_values(const float *weights, const floats *values, index_t first, index_t end,
                       floats *out, index_t step, int vectors) {
    int held = vectors < 8 ? vectors : 8; /* sums that fit in registers */
    for (int done = 0; done < vectors; done += held, values += held, out += held) {
        floats sum[8];
        for (int i = 0; i < held; i++) sum[i] = out[i];
        for (index_t t = first > 0 ? first : 0; t < (end < PAGE ? end : PAGE); t++)
            for (int i = 0; i < held; i++) sum[i] += weights[t] * values[t * step + i];
        for (int i = 0; i < held; i++) out[i] = sum[i];
    }
}

INLINE void softmax(float *x, index_t size) {
    float top = highest(x, size), total = 0;
#pragma omp simd reduction(+ : total)
    for (index_t t = 0; t < size; t++) total += x[t] = exp_of(x[t] - top);
#pragma omp simd
    for (index_t t = 0; t < size; t++) x[t] *= 1 / total;
}

/* Asks for the next `bytes` of a page ahead of their use. A CPU cannot guess where a page starts. */
INLINE void prefetch(const char **next, index_t bytes) {
    for (index_t at = 0; at < bytes; at += 64) __builtin_prefetch(*next + at, 0, 2);
    *next += bytes;
}

/* A sample's last `rows` tokens attend with the key heads from `from` to `to`. It goes a page at a
   time, so that memory is read once and in order. */
INLINE void attend(const floats *q, index_t q_step, const floats *k, const floats *v,
                   floats *out, const int32_t *pages, index_t length, index_t rows, index_t window,
                   index_t heads, index_t kv_heads, index_t from, index_t to, int vectors) {
    index_t step = kv_heads * vectors, group = heads / kv_heads, used = (length + PAGE - 1) / PAGE;
    float *weights = malloc(rows * heads * used * PAGE * sizeof *weights); /* [row, head, token] */
#define WEIGHTS (weights + (row * heads + head) * used * PAGE)
#define QUERY (q + row * q_step + head * vectors)
#define OUT (out + (row * heads + head) * vectors)
#define HEAD_OF(cache) ((cache) + pages[page] * PAGE * step + kv * vectors)
#define END(row) (length - (rows - 1 - (row)))
#define FIRST(row) (window && END(row) > window ? END(row) - window : 0)
#define EACH_QUERY                               \
    for (index_t kv = from; kv < to; kv++)       \
        for (index_t row = 0; row < rows; row++) \
            for (index_t head = kv * group; head < (kv + 1) * group; head++)
    index_t first_page = FIRST(0) / PAGE;
    /* Each query fetches its share of the next page, unless other tasks read parts of it. */
    index_t share = to - from < kv_heads ? 0 : PAGE * step * sizeof *k / (rows * heads);
#define START(cache, page) (const char *)((cache) + pages[page] * PAGE * step)
    for (index_t page = first_page; page < used; page++) {
        const char *next = page + 1 < used ? START(k, page + 1) : START(v, first_page);
        EACH_QUERY {
            prefetch(&next, share);
            score_page(QUERY, HEAD_OF(k), WEIGHTS + page * PAGE, step, vectors);
        }
    }
    EACH_QUERY {
        softmax(WEIGHTS + FIRST(row), END(row) - FIRST(row));
        memset(OUT, 0, vectors * sizeof *out);
    }
    for (index_t page = first_page, at = page * PAGE; page < used; page++, at += PAGE) {
        const char *next = START(v, page + 1 < used ? page + 1 : page);
        EACH_QUERY {
            prefetch(&next, share);
            add_values(WEIGHTS + at, HEAD_OF(v), FIRST(row) - at, END(row) - at, OUT, step, vectors);
        }
    }
    free(weights);
}

/* For heads of 64 or 128. A task is a sample, or with few of those, one of its key heads. */
void paged_attention(const float *q, index_t stride, const floats *k, const floats *v,
                     float *out, const int32_t *table, index_t table_stride, const int32_t *lengths,
                     const int32_t *starts, index_t window, index_t samples, index_t heads,
                     index_t kv_heads, index_t dim) {
    index_t parts = samples < 2 * omp_get_max_threads() ? kv_heads : 1, share = kv_heads / parts;
#pragma omp parallel for schedule(dynamic)
    for (index_t task = 0; task < samples * parts; task++) {
        index_t sample = task / parts, from = task % parts * share;
        index_t row = starts[sample], rows = starts[sample + 1] - row;
        /* With a constant size, the sums stay in registers. */
#define ATTEND(vectors)                                                                           \
    attend((const floats *)(q + row * stride), stride / LANES, k, v,                              \
           (floats *)(out + row * heads * dim), table + sample * table_stride, lengths[sample],   \
           rows, window, heads, kv_heads, from, from + share, vectors)
        if (rows && dim == 64) ATTEND(64 / LANES);
        else if (rows) ATTEND(128 / LANES);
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

/* A panel is the weights of as many outputs as leave six rows' sums in registers. Each 32 bits of
   it hold two bfloat16 weights: those of outputs i and i + LANES. */
#define PAIRS (LANES == 16 ? 2 : 1)
#define PANEL (2 * PAIRS * LANES)

const int panel_outputs = PANEL;

/* So many rows of x times one panel. */
INLINE void multiply(const float *x, const words *panel, float *out, index_t inputs,
                     index_t outputs, int rows) {
    floats sums[6][2 * PAIRS] = {{{0}}};
    for (index_t i = 0; i < inputs; i++, panel += PAIRS) {
        floats weights[2 * PAIRS];
        for (int j = 0; j < PAIRS; j++) {
            __builtin_prefetch(panel + 64 + j);
            weights[2 * j] = (floats)(panel[j] << 16);
            weights[2 * j + 1] = (floats)(panel[j] & 0xFFFF0000);
        }
        for (int row = 0; row < rows; row++)
            for (int j = 0; j < 2 * PAIRS; j++) sums[row][j] += x[row * inputs + i] * weights[j];
    }
    for (int row = 0; row < rows; row++)
        for (int j = 0; j < 2 * PAIRS; j++) ((floats *)(out + row * outputs))[j] = sums[row][j];
}

/* x @ weight.T, from weights that bfloat16 holds exactly. A task is a panel and 66 rows, which both
   stay in the L2 cache. */
void linear(const float *x, const words *panels, float *out, index_t rows, index_t inputs,
            index_t outputs) {
#pragma omp parallel for collapse(2) schedule(dynamic, 64 / PANEL)
    for (index_t first = 0; first < rows; first += 66)
        for (index_t column = 0; column < outputs; column += PANEL)
            for (index_t row = first; row < rows && row < first + 66; row += 6) {
                const words *panel = panels + column / (2 * LANES) * inputs;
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
