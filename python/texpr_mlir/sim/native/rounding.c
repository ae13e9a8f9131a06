/* The arithmetic that NumPy lacks: a fused multiply-add, and rounding in a chosen direction. */
#include <fenv.h>
#include <math.h>
#include <stdint.h>

/* In the order of the tuples in isa/rounding.py. */
static const int DIRECTIONS[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
enum { FMA, ADD, SUB, MUL, DIV, SQRT };

#define EACH(value) \
  for (int64_t i = 0; i < count; i++) out[i] = value; \
  break

#define DEFINE(name, type, fused, root) \
  void name(int64_t operation, int64_t direction, int64_t count, type *out, const type *a, const type *b, \
            const type *c) { \
    int before = fegetround(); \
    fesetround(DIRECTIONS[direction]); \
    switch (operation) { \
      case FMA: EACH(fused(a[i], b[i], c[i])); \
      case ADD: EACH(a[i] + b[i]); \
      case SUB: EACH(a[i] - b[i]); \
      case MUL: EACH(a[i] * b[i]); \
      case DIV: EACH(a[i] / b[i]); \
      case SQRT: EACH(root(a[i])); \
    } \
    fesetround(before); \
  }

DEFINE(sim_round_f32, float, fmaf, sqrtf)
DEFINE(sim_round_f64, double, fma, sqrt)
