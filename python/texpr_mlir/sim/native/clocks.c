#include "clocks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *checked(void *memory) {
  if (memory) return memory;
  fputs("error: the simulator ran out of memory\n", stderr);
  exit(1);
}

void *allocate_zeros(size_t count, size_t size_bytes) { return checked(calloc(count ? count : 1, size_bytes)); }
void *resize(void *memory, size_t size_bytes) { return checked(realloc(memory, size_bytes)); }

static Row *new_row(uint32_t block, uint32_t width, const uint32_t *times) {
  Row *row = resize(NULL, sizeof(Row) + width * sizeof(uint32_t));
  row->references = 1, row->block = block, row->width = width;
  if (times) memcpy(row->time, times, width * sizeof(uint32_t));
  else memset(row->time, 0, width * sizeof(uint32_t));
  return row;
}

static Row *share_row(Row *row) { return row->references++, row; }

static Row *join_rows(Row *a, Row *b) {
  if (a == b) return share_row(a);
  int a_leads = 0, b_leads = 0;
  for (uint32_t i = 0; i < a->width; i++) a_leads |= a->time[i] > b->time[i], b_leads |= b->time[i] > a->time[i];
  if (!a_leads) return share_row(b);
  if (!b_leads) return share_row(a);
  Row *row = new_row(a->block, a->width, a->time);
  for (uint32_t i = 0; i < a->width; i++) row->time[i] = a->time[i] > b->time[i] ? a->time[i] : b->time[i];
  return row;
}

static Clock *new_clock(uint32_t most_rows) {
  Clock *clock = resize(NULL, sizeof(Clock) + most_rows * sizeof(Row *));
  clock->references = 1, clock->count = 0;
  return clock;
}

Clock *clock_share(Clock *clock) {
  if (clock) clock->references++;
  return clock;
}

void clock_drop(Clock *clock) {
  if (!clock || --clock->references) return;
  for (uint32_t i = 0; i < clock->count; i++)
    if (!--clock->rows[i]->references) free(clock->rows[i]);
  free(clock);
}

void clock_assign(Clock **place, Clock *clock) {
  clock_drop(*place);
  *place = clock;
}

static int same_rows(const Clock *a, const Clock *b) {
  return a->count == b->count && !memcmp(a->rows, b->rows, a->count * sizeof(Row *));
}

Clock *clock_join(Clock *a, Clock *b) {
  if (!a || !b || a == b) return clock_share(a ? a : b);
  Clock *joined = new_clock(a->count + b->count);
  uint32_t i = 0, j = 0;
  while (i < a->count || j < b->count) {
    Row *row;
    if (j == b->count || (i < a->count && a->rows[i]->block < b->rows[j]->block)) row = share_row(a->rows[i++]);
    else if (i == a->count || b->rows[j]->block < a->rows[i]->block) row = share_row(b->rows[j++]);
    else row = join_rows(a->rows[i++], b->rows[j++]);
    joined->rows[joined->count++] = row;
  }
  /* Threads that end with one pointer are treated as one from then on, so prefer a clock that exists. */
  if (same_rows(joined, b)) clock_assign(&joined, clock_share(b));
  else if (same_rows(joined, a)) clock_assign(&joined, clock_share(a));
  return joined;
}

void clock_join_into(Clock **place, Clock *other) { clock_assign(place, clock_join(*place, other)); }

const uint32_t *clock_row(const Clock *clock, uint32_t block) {
  uint32_t low = 0, high = clock ? clock->count : 0;
  while (low < high) {
    uint32_t middle = (low + high) / 2;
    const Row *row = clock->rows[middle];
    if (row->block == block) return row->time;
    if (row->block < block) low = middle + 1;
    else high = middle;
  }
  return NULL;
}

Clock *clock_edit(Clock *clock, uint32_t block, uint32_t width, uint32_t **times) {
  uint32_t count = clock ? clock->count : 0, i = 0;
  Clock *copy = new_clock(count + 1);
  Row *row = new_row(block, width, clock_row(clock, block));
  for (; i < count && clock->rows[i]->block < block; i++) copy->rows[copy->count++] = share_row(clock->rows[i]);
  copy->rows[copy->count++] = row;
  for (; i < count; i++)
    if (clock->rows[i]->block != block) copy->rows[copy->count++] = share_row(clock->rows[i]);
  *times = row->time;
  return copy;
}

static size_t probe(const ClockTable *table, uint64_t key) {
  size_t at = (key * 0x9E3779B97F4A7C15u >> 32) & (table->capacity - 1);
  while (table->keys[at] && table->keys[at] != key + 1) at = (at + 1) & (table->capacity - 1);
  return at;
}

static void grow(ClockTable *table) {
  ClockTable old = *table;
  table->capacity = old.capacity ? 2 * old.capacity : 64;
  table->keys = allocate_zeros(table->capacity, sizeof(uint64_t));
  table->clocks = allocate_zeros(table->capacity, sizeof(Clock *));
  for (size_t i = 0; i < old.capacity; i++) {
    if (!old.keys[i]) continue;
    size_t at = probe(table, old.keys[i] - 1);
    table->keys[at] = old.keys[i], table->clocks[at] = old.clocks[i];
  }
  free(old.keys), free(old.clocks);
}

Clock **table_place(ClockTable *table, uint64_t key) {
  if (2 * table->count >= table->capacity) grow(table);
  size_t at = probe(table, key);
  if (!table->keys[at]) table->keys[at] = key + 1, table->count++;
  return &table->clocks[at];
}

Clock *table_find(const ClockTable *table, uint64_t key) {
  return table->count ? table->clocks[probe(table, key)] : NULL;
}

void table_clear(ClockTable *table) {
  for (size_t i = 0; i < table->capacity; i++) clock_drop(table->clocks[i]);
  free(table->keys), free(table->clocks);
  *table = (ClockTable){0};
}
