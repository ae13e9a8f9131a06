/* Vector clocks: immutable, reference counted and shared by every thread that knows the same things.
 *
 * A clock has a row for each block that it has heard from, which is nearly always just its own. NULL is the clock
 * that knows nothing. Functions borrow their arguments and return a new reference.
 */
#ifndef TEXPR_SIM_CLOCKS_H
#define TEXPR_SIM_CLOCKS_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint32_t references, block, width;
  uint32_t time[];
} Row;

typedef struct {
  uint32_t references, count;
  Row *rows[]; /* In order of block. */
} Clock;

/* Clocks by key: what has been released into a barrier, an mbarrier or an atomic variable. */
typedef struct {
  size_t capacity, count;
  uint64_t *keys; /* Each plus one, so that 0 is an empty place. */
  Clock **clocks;
} ClockTable;

/* These two end the process when memory runs out. */
void *allocate_zeros(size_t count, size_t size_bytes);
void *resize(void *memory, size_t size_bytes);

Clock *clock_share(Clock *clock);
void clock_drop(Clock *clock);
/* Replaces `*place`, taking over the reference to `clock`. */
void clock_assign(Clock **place, Clock *clock);
Clock *clock_join(Clock *a, Clock *b);
void clock_join_into(Clock **place, Clock *other);
/* The times known of `block`, or NULL. */
const uint32_t *clock_row(const Clock *clock, uint32_t block);
/* A copy of `clock` whose row for `block` the caller may fill in, through `*times`, before sharing it. */
Clock *clock_edit(Clock *clock, uint32_t block, uint32_t width, uint32_t **times);

Clock **table_place(ClockTable *table, uint64_t key);
Clock *table_find(const ClockTable *table, uint64_t key);
void table_clear(ClockTable *table);

#endif
