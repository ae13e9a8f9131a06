/* Loads, stores and atomics of many lanes: finds the memory, checks the access and moves the bytes. */
#include <stdlib.h>
#include <string.h>

#include "checker.h"

Checker *sim_create(void) { return allocate_zeros(1, sizeof(Checker)); }

void sim_destroy(Checker *c) {
  free(c->allocations);
  free(c);
}

/* Bases only grow, so the allocations stay in order. `data` and `written` reach the next multiple of 16 bytes. */
void sim_map(Checker *c, uint64_t base, uint64_t size_bytes, uint8_t *data, uint8_t *written) {
  c->allocations = resize(c->allocations, (c->allocation_count + 1) * sizeof(Region));
  c->allocations[c->allocation_count++] = (Region){base, size_bytes, data, written, NULL, 0, 0};
}

static Region *allocation_before(const Checker *c, uint64_t address) {
  size_t low = 0, high = c->allocation_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (c->allocations[middle].base <= address) low = middle + 1;
    else high = middle;
  }
  return low ? &c->allocations[low - 1] : NULL;
}

void sim_unmap(Checker *c, uint64_t base) {
  Region *region = allocation_before(c, base);
  memmove(region, region + 1, (c->allocations + --c->allocation_count - region) * sizeof(Region));
}

void sim_begin_launch(Checker *c, int64_t block_warps, int64_t cluster_blocks, int64_t ordering,
                      int64_t signals_copies, uint8_t *param, int64_t param_bytes) {
  c->now = 1, c->block_warps = block_warps, c->block_threads = 32 * block_warps, c->ordering = ordering;
  c->cluster_blocks = cluster_blocks, c->clock_width = copy_column(c, signals_copies ? c->block_threads : 0);
  c->param = (Region){.size_bytes = param_bytes, .data = param};
}

static void end_batch(Checker *c) {
  for (size_t i = 0; i < (size_t)c->blocks * c->block_threads; i++) {
    Thread *thread = &c->threads[i];
    clock_drop(thread->view), clock_drop(thread->near.view), clock_drop(thread->near.observed);
    clock_drop(thread->far.view), clock_drop(thread->far.observed);
    for (int queue = 0; thread->queues && queue < QUEUES; queue++) free(thread->queues[queue].groups);
    free(thread->queues);
  }
  if (c->blocks) {
    shadow_clear(c, &c->shared);
    free(c->threads), free(c->last_release), free(c->shared.data), free(c->shared.written), free(c->local.data);
    free(c->visits);
  }
  table_clear(&c->block_clocks);
  c->blocks = 0;
}

void sim_begin_batch(Checker *c, int64_t first_block, int64_t blocks, int64_t shared_bytes, int64_t local_bytes) {
  end_batch(c);
  c->first_block = first_block, c->blocks = blocks, c->shared_bytes = shared_bytes, c->local_bytes = local_bytes;
  c->shared_stride = (shared_bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
  size_t threads = blocks * c->block_threads, all_shared = blocks * c->shared_stride;
  c->shared = (Region){0, all_shared, allocate_zeros(all_shared, 1), allocate_zeros(all_shared, 1), NULL, 0, 0};
  c->local = (Region){.data = allocate_zeros(threads * local_bytes, 1)};
  memset(c->local.data, 0xFF, threads * local_bytes); /* A NaN, so that no answer is right by luck. */
  c->threads = allocate_zeros(threads, sizeof(Thread));
  for (uint32_t i = 0; i < threads; i++) c->threads[i].block = i / c->block_threads;
  c->last_release = allocate_zeros(threads / 32, sizeof(uint32_t));
  c->visits = allocate_zeros(c->cluster_blocks > 1 ? threads * c->cluster_blocks : 0, sizeof(Visit));
}

void sim_end_launch(Checker *c) {
  free(c->entries);
  c->entries = NULL, c->entry_count = c->entry_capacity = c->free_entry = 0;
  end_batch(c);
  for (size_t i = 0; i < c->allocation_count; i++) shadow_clear(c, &c->allocations[i]);
  table_clear(&c->global_clocks);
}

typedef struct {
  Region *region;
  uint64_t offset;
  uint64_t room_bytes; /* From there to the end of what the thread may touch; 0 if it is outside. */
  unsigned space;
} Location;

static inline Location locate(Checker *c, Region **recent, uint32_t thread, uint64_t address) {
  Location at = {0};
  uint64_t offset, size_bytes;
  if (address >= GLOBAL_WINDOW) {
    if (!*recent || address - (*recent)->base >= (*recent)->size_bytes) *recent = allocation_before(c, address);
    if (!*recent) return at;
    offset = address - (*recent)->base, size_bytes = (*recent)->size_bytes;
    at = (Location){*recent, offset, 0, GLOBAL};
  } else if (address >= SHARED_WINDOW) {
    uint64_t rank = (address - SHARED_WINDOW) >> RANK_SHIFT, own = c->threads[thread].block;
    if (rank >= c->cluster_blocks) return at;
    uint64_t block = c->cluster_blocks > 1 ? own - own % c->cluster_blocks + rank : own;
    offset = address % (1u << RANK_SHIFT) - SHARED_START, size_bytes = c->shared_bytes;
    at = (Location){&c->shared, block * c->shared_stride + offset, 0, block == own ? SHARED : CLUSTER};
  } else if (address >= LOCAL_WINDOW) {
    offset = address - LOCAL_WINDOW, size_bytes = c->local_bytes;
    at = (Location){&c->local, thread * c->local_bytes + offset, 0, LOCAL};
  } else {
    offset = address - PARAM_WINDOW, size_bytes = c->param.size_bytes;
    at = (Location){&c->param, offset, 0, PARAM};
  }
  at.room_bytes = offset < size_bytes ? size_bytes - offset : 0;
  return at;
}

/* Sizes that the compiler can see become single moves. */
static inline void move_bytes(void *to, const void *from, uint32_t size_bytes) {
  if (size_bytes == 4) memcpy(to, from, 4);
  else if (size_bytes == 2) memcpy(to, from, 2);
  else if (size_bytes == 16) memcpy(to, from, 16);
  else memcpy(to, from, size_bytes);
}

static inline uint32_t count_written(const Location *at, uint32_t size_bytes) {
  uint32_t count = 0;
  if (size_bytes == 4) return memcpy(&count, at->region->written + at->offset, 4), count * 0x01010101u >> 24;
  for (uint32_t i = 0; i < size_bytes; i++) count += at->region->written[at->offset + i];
  return count;
}

/* PTX ISA, "Cluster of CTAs": the other block must have started, and must not exit too soon. A copy's mbarrier keeps
 * it from that; any other access is noted for `sim_check_exits`. */
static int visit_block(Checker *c, uint32_t block, const Access *access) {
  if (!clock_row(c->threads[access->thread].view, c->first_block + block)) return NOT_STARTED;
  int is_copy = access->kind & (ASYNC_PROXY | FOR_COPY);
  for (uint32_t lanes = is_copy ? 0 : access->lanes; lanes; lanes &= lanes - 1) {
    size_t thread = (access->thread & ~31u) + __builtin_ctz(lanes);
    c->visits[thread * c->cluster_blocks + block % c->cluster_blocks] = (Visit){c->now, access->site};
  }
  return FINE;
}

/* Whether a block may have exited before another's access to its memory. The report has the thread and the site. */
int sim_check_exits(Checker *c) {
  for (size_t i = 0; c->cluster_blocks > 1 && i < (size_t)c->blocks * c->block_threads * c->cluster_blocks; i++) {
    uint32_t thread = i / c->cluster_blocks, own = c->threads[thread].block, ordered = !c->visits[i].time;
    const Thread *hosts = &c->threads[(own - own % c->cluster_blocks + i % c->cluster_blocks) * c->block_threads];
    for (uint32_t host = 0; !ordered && host < c->block_threads; host++) {
      const uint32_t *known = clock_row(hosts[host].view, c->first_block + own);
      ordered = known && known[thread % c->block_threads] >= c->visits[i].time;
    }
    if (!ordered) return c->report.thread = thread, c->report.other_site = c->visits[i].site, 1;
  }
  return 0;
}

static inline int check(Checker *c, const Location *at, uint64_t address, uint32_t size_bytes, unsigned spaces,
                        Access *access) {
  unsigned kind = access->kind;
  access->space = at->space;
  c->report.thread = access->thread, c->report.address = address;
  if (!(at->space & spaces) || at->room_bytes < (kind & PARTIAL ? 1 : size_bytes)) return OUT_OF_BOUNDS;
  if (address & (size_bytes - 1)) return MISALIGNED;
  if (!at->region->written) return FINE;
  int fault = shadow_access(c, at->region, at->offset, size_bytes, access);
  if (!fault && at->space == CLUSTER) fault = visit_block(c, at->offset / c->shared_stride, access);
  if (fault) return fault;
  if ((kind & READ) && count_written(at, size_bytes) < (kind & PARTIAL ? 1 : size_bytes)) return NEVER_WRITTEN;
  if ((kind & ORDERING) && c->ordering) order_through_memory(c, access, at->space == GLOBAL ? address : at->offset);
  return FINE;
}

static inline uint64_t generic(uint64_t address, unsigned spaces) {
  return (spaces & ~CLUSTER) == SHARED ? SHARED_WINDOW + (uint32_t)address : address;
}

/* Lane i loads or stores `size_bytes`, a power of two, at `addresses[i] + offset`, to or from its part of `data`.
 * Returns FINE or the first fault. */
int sim_access(Checker *c, int64_t count, const int64_t *threads, const uint64_t *addresses, int64_t offset,
               int64_t size_bytes, int64_t spaces, int64_t kind, int64_t site, int64_t slot, uint8_t *data) {
  Region *recent = NULL;
  int shares_checks = !(kind & (WRITE | ORDERING)) && ending(kind) == AT_ONCE;
  c->now++, c->report.changes += kind & WRITE;
  for (int64_t first = 0, end; first < count; first = end) {
    Access access = {threads[first], 1u << threads[first] % 32, kind, site, slot, 0};
    /* Neighbours in a warp that read one address are one access. */
    for (end = first + 1; shares_checks && end < count && addresses[end] == addresses[first]; end++) {
      if (threads[end] / 32 != access.thread / 32) break;
      if (c->threads[threads[end]].view != c->threads[access.thread].view) break;
      access.lanes |= 1u << threads[end] % 32;
    }
    uint64_t address = generic(addresses[first] + offset, spaces);
    Location at = locate(c, &recent, access.thread, address);
    if (at.space == LOCAL) end = first + 1;
    int fault = check(c, &at, address, size_bytes, spaces, &access);
    if (fault) return fault;
    uint8_t *memory = at.region->data + at.offset;
    if (kind & WRITE) {
      move_bytes(memory, data + first * size_bytes, size_bytes);
      if (at.region->written) memset(at.region->written + at.offset, 1, size_bytes);
    } else {
      for (int64_t i = first; i < end; i++) move_bytes(data + i * size_bytes, memory, size_bytes);
    }
    if (at.space == GLOBAL)
      *(kind & WRITE ? &c->report.bytes_written : &c->report.bytes_read) += (end - first) * size_bytes;
  }
  return FINE;
}

/* Lane i, in turn, combines memory with `values[i]` (and `swaps[i]`), and leaves what was there in `values[i]`. */
int sim_atomic(Checker *c, int64_t count, const int64_t *threads, const uint64_t *addresses, int64_t offset,
               int64_t size_bytes, int64_t spaces, int64_t kind, int64_t site, int64_t operation, uint64_t *values,
               const uint64_t *swaps) {
  Region *recent = NULL;
  c->now++;
  for (int64_t i = 0; i < count; i++) {
    Access access = {threads[i], 1u << threads[i] % 32, kind, site, 0, 0};
    uint64_t address = generic(addresses[i] + offset, spaces), old = 0;
    Location at = locate(c, &recent, access.thread, address);
    int fault = check(c, &at, address, size_bytes, spaces, &access);
    if (fault) return fault;
    memcpy(&old, at.region->data + at.offset, size_bytes);
    uint64_t result = atomic_result(operation, size_bytes, old, values[i], swaps[i]);
    for (int64_t byte = 0; byte < size_bytes; byte++) {
      if (!(uint8_t)((old ^ result) >> 8 * byte)) continue;
      c->report.changes++;
      if ((uint64_t)byte >= at.room_bytes) return OUT_OF_BOUNDS;
      if (!at.region->written[at.offset + byte]) return NEVER_WRITTEN;
    }
    memcpy(at.region->data + at.offset, &result, size_bytes);
    values[i] = old;
    if (at.space == GLOBAL) c->report.bytes_read += size_bytes, c->report.bytes_written += size_bytes;
  }
  return FINE;
}
