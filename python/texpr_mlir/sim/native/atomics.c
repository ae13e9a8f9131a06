/* What each operation of `atom` and `red` leaves in memory. They run here because lanes that collide take turns. */
#include <math.h>
#include <string.h>

#include "checker.h"

/* In the order of `Atomic` in machine/checker.py. */
enum {
  ADD, MIN_U, MAX_U, MIN_S, MAX_S, AND, OR, XOR, EXCH, CAS, INC, DEC,
  ADD_F16, ADD_BF16, ADD_F32, ADD_F32_FTZ, ADD_F64,
};

/* 16-bit floats with `fraction_bits` of fraction. */
static double widen(uint16_t bits, int fraction_bits) {
  int top = 0x7fff >> fraction_bits, exponent = (bits & 0x7fff) >> fraction_bits, one = 1 << fraction_bits;
  int fraction = bits & (one - 1);
  double size = exponent == top ? (fraction ? NAN : INFINITY)
                                : ldexp(exponent ? one + fraction : fraction,
                                        (exponent ? exponent : 1) - top / 2 - fraction_bits);
  return bits >> 15 ? -size : size;
}

static uint16_t narrow(double value, int fraction_bits) {
  int top = 0x7fff >> fraction_bits, sign = signbit(value) ? 0x8000 : 0, infinity = top << fraction_bits;
  if (isnan(value)) return 0x7fff;
  if (isinf(value)) return sign | infinity;
  int exponent = value == 0 ? 1 : ilogb(value) + top / 2;
  if (exponent < 1) exponent = 1;
  /* The leading one of the significand carries into the exponent's field. */
  int bits = ((exponent - 1) << fraction_bits) + (int)rint(ldexp(fabs(value), fraction_bits + top / 2 - exponent));
  return sign | (bits < infinity ? bits : infinity);
}

static uint64_t add_halves(uint32_t size_bytes, uint64_t a, uint64_t b, int fraction_bits) {
  uint64_t sum = 0;
  for (uint32_t shift = 0; shift < 8 * size_bytes; shift += 16) {
    double half = widen(a >> shift, fraction_bits) + widen(b >> shift, fraction_bits);
    sum |= (uint64_t)narrow(half, fraction_bits) << shift;
  }
  return sum;
}

static uint32_t flush(uint32_t bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }

static uint32_t add_f32(uint32_t a, uint32_t b) {
  union { uint32_t bits; float value; } x = {a}, y = {b};
  x.value += y.value;
  return x.bits;
}

static uint64_t add_f64(uint64_t a, uint64_t b) {
  union { uint64_t bits; double value; } x = {a}, y = {b};
  x.value += y.value;
  return x.bits;
}

uint64_t atomic_result(int operation, uint32_t size_bytes, uint64_t old, uint64_t b, uint64_t swap) {
  uint64_t sign = 1ull << (8 * size_bytes - 1);
  switch (operation) {
    case ADD: return old + b;
    case MIN_U: return old < b ? old : b;
    case MAX_U: return old > b ? old : b;
    case MIN_S: return (old ^ sign) < (b ^ sign) ? old : b;
    case MAX_S: return (old ^ sign) > (b ^ sign) ? old : b;
    case AND: return old & b;
    case OR: return old | b;
    case XOR: return old ^ b;
    case EXCH: return b;
    case CAS: return old == b ? swap : old;
    case INC: return old >= b ? 0 : old + 1;
    case DEC: return old == 0 || old > b ? b : old - 1;
    case ADD_F16: return add_halves(size_bytes, old, b, 10);
    case ADD_BF16: return add_halves(size_bytes, old, b, 7);
    case ADD_F32: return add_f32(old, b);
    case ADD_F32_FTZ: return flush(add_f32(flush(old), flush(b)));
    default: return add_f64(old, b);
  }
}
