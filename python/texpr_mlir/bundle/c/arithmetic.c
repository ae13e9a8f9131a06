/* ---- The language's arithmetic, defined for all operands. */
#include <stdint.h>
#include <string.h>

/* A function that a given program may not call. */
#define OPTIONAL static inline __attribute__((unused))

OPTIONAL int64_t wrapping_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
OPTIONAL int64_t wrapping_sub(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }
OPTIONAL int64_t wrapping_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
OPTIONAL int64_t wrapping_abs(int64_t a) { return a < 0 ? wrapping_sub(0, a) : a; }
OPTIONAL int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
OPTIONAL int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }

/* In C, dividing INT64_MIN by -1 traps, just as dividing by 0 does. */
OPTIONAL int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return wrapping_mul(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

OPTIONAL int64_t ceil_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return wrapping_mul(a, b);
  return a / b + (a % b != 0 && (a < 0) == (b < 0));
}

OPTIONAL int64_t floor_rem(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  return a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b;
}

OPTIONAL int64_t shift_left(int64_t a, int64_t count) {
  return (uint64_t)count < 64 ? (int64_t)((uint64_t)a << count) : 0;
}

OPTIONAL int64_t shift_right(int64_t a, int64_t count) {
  if ((uint64_t)count > 63) count = 63;
  return a < 0 ? ~(~a >> count) : a >> count;
}

OPTIONAL int64_t leading_zeros(int64_t a, int bits) {
  uint64_t top = (uint64_t)a << (64 - bits);
  return top ? __builtin_clzll(top) : bits;
}

/* A loop's next index. It saturates, so that the loop ends. */
OPTIONAL int64_t advance(int64_t position, int64_t step) {
  return step <= 0 || position > INT64_MAX - step ? INT64_MAX : position + step;
}

/* These set `*overflow` if the result wraps. Shapes and the workspace's size are worked out with them. */

OPTIONAL int64_t checked_add(int64_t a, int64_t b, int *overflow) {
  int64_t sum = wrapping_add(a, b);
  if ((sum < a) != (b < 0)) *overflow = 1;
  return sum;
}

OPTIONAL int64_t checked_sub(int64_t a, int64_t b, int *overflow) {
  int64_t difference = wrapping_sub(a, b);
  if ((difference < a) != (b > 0)) *overflow = 1;
  return difference;
}

OPTIONAL int64_t checked_mul(int64_t a, int64_t b, int *overflow) {
  int64_t product = wrapping_mul(a, b);
  if ((((uint64_t)a | (uint64_t)b) >> 31) == 0 || b == 0) return product; /* Spares most calls a division. */
  if (b == -1 ? a == INT64_MIN : product / b != a) *overflow = 1;
  return product;
}

OPTIONAL int64_t checked_shift_left(int64_t a, int64_t count, int *overflow) {
  int64_t shifted = shift_left(a, count);
  if (count >= 0 && shift_right(shifted, count) != a) *overflow = 1;
  return shifted;
}

OPTIONAL float f32_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

OPTIONAL double f64_from_bits(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
