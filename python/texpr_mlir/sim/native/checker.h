/* The state behind every memory access: where memory is, who touched it, and what each thread knows.
 *
 * machine/checker.py mirrors the constants, `Report` and the `sim_` functions. A thread is named by its index in
 * the batch, in which each block is padded to whole warps.
 */
#ifndef TEXPR_SIM_CHECKER_H
#define TEXPR_SIM_CHECKER_H

#include "clocks.h"

/* The generic address space. An address in the shared space is an offset from SHARED_WINDOW, and holds the
 * rank of its block in the cluster from bit RANK_SHIFT up. CLUSTER is the shared memory of the cluster's other blocks. */
#define PARAM_WINDOW 0x20000000u
#define LOCAL_WINDOW 0x40000000u
#define SHARED_WINDOW 0x10000000000u
#define GLOBAL_WINDOW 0x20000000000u
enum { SHARED_START = 1024, MBARRIER_SLOTS = 128, BARRIERS = 16, RANK_SHIFT = 24 };
enum { GLOBAL = 1, SHARED = 2, LOCAL = 4, PARAM = 8, CLUSTER = 16 };

/* What ends an asynchronous access: the wait for its group in one of four queues, or the phase of an mbarrier. */
enum { AT_ONCE, COPY_QUEUE, BULK_READ_QUEUE, BULK_WRITE_QUEUE, WGMMA_QUEUE, BY_MBARRIER, QUEUES = 4 };

/* The kind of an access. The low byte is remembered with it; bits 4 to 6 hold what ends it. */
enum {
  WRITE = 1,
  STRONG = 2,      /* Atomic, volatile or relaxed: two of these never race. */
  WHOLE_WARP = 4,  /* Made by a warp as one, so any of its lanes can vouch for it. */
  ASYNC_PROXY = 8, /* PTX ISA, "Async proxy". */
  INITIALISES = 128, /* `mbarrier.init`, which a fence of its own can release. */
  READ = 256,
  PARTIAL = 512,   /* The word of a bitwise atomic, of which only a part need exist. */
  ORDERING = 1024, /* Takes part in release and acquire patterns. */
  ACQUIRE = 2048,
  RELEASE = 4096,
  READ_ONLY = 8192, /* Through the cache that no write updates. */
  FOR_COPY = 16384, /* By an asynchronous copy or store, or to its mbarrier. */
};
static inline unsigned ending(unsigned kind) { return kind >> 4 & 7; }

enum { FINE, OUT_OF_BOUNDS, MISALIGNED, NEVER_WRITTEN, RACE, NOT_WAITED, NO_PROXY_FENCE, NOT_READ_ONLY, NOT_STARTED };

typedef struct {
  uint64_t bytes_read, bytes_written;
  uint64_t changes; /* Grows whenever memory may have changed. */
  uint64_t thread, address, other_warp, other_lane, other_site, other_kind; /* The last fault. */
} Report;

/* An earlier access to one cell by some lanes of a warp. */
typedef struct {
  uint32_t warp;  /* Counted through the whole grid. */
  uint32_t lanes; /* A mask; or the mbarrier that ends the access, as its rank * MBARRIER_SLOTS + its slot. */
  uint32_t time;  /* Or the group, if a queue ends the access. */
  uint32_t site : 24, kind : 8;
  uint32_t next;
} Entry;

enum { PAGE_BYTES = 1024 };
typedef struct {
  uint32_t cell_shift; /* Cells start as wide as the first access, and split when a narrower one comes. */
  uint32_t heads[];
} Page;

typedef struct {
  uint64_t base, size_bytes;
  uint8_t *data, *written;
  Page **pages;
  uint64_t first_page, end_page; /* The range that has been touched. */
} Region;

/* `cp.async.mbarrier.arrive` ends a group that `is_open`: for a wait, it is still a part of the next one. */
typedef struct {
  uint32_t completed_at, signalled_at, is_open;
} Group;

typedef struct {
  uint32_t committed, completed, signalled, capacity;
  Group *groups;
} Queue;

/* A thread's last access to the shared memory of another block. */
typedef struct {
  uint32_t time, site;
} Visit;

/* A thread's last fence of some scope, and what the next will acquire. */
typedef struct {
  Clock *view, *observed;
  uint32_t time;
} Fence;

/* Which fences and atomics a kernel has: any that order threads, and any whose scope is a block or a cluster. */
enum { ORDERS = 1, ORDERS_NEAR = 2 };

typedef struct {
  Clock *view; /* What happens before this thread's next step, its own past aside. */
  Fence near, far; /* For its own cluster, and for the whole grid. */
  uint32_t proxy_fence_time, global_proxy_fence_time, init_fence_time;
  uint32_t block; /* In the batch. */
  Queue *queues;
} Thread;

typedef struct {
  Report report;
  Region *allocations;
  size_t allocation_count;

  /* The launch. */
  Region param;
  uint32_t now, block_warps, block_threads, cluster_blocks, clock_width;
  int ordering; /* ORDERS and ORDERS_NEAR. */
  ClockTable global_clocks;
  Entry *entries;
  uint32_t entry_count, entry_capacity, free_entry;

  /* The batch. */
  uint32_t first_block, blocks;
  uint64_t shared_bytes, shared_stride, local_bytes;
  Region shared, local;
  Thread *threads;
  uint32_t *last_release; /* For each warp. */
  Visit *visits;          /* For each thread, and each block of its cluster. */
  ClockTable block_clocks;
} Checker;

/* The columns of a row: each thread, each warp, each thread again as of its last proxy fence, each mbarrier and
 * barrier, each warp as of its last `fence.mbarrier_init` and as of its last proxy fence for global memory; and, if the
 * kernel has `cp.async.mbarrier.arrive`, each thread's copies. */
static inline uint32_t warp_column(const Checker *c, uint32_t warp) { return c->block_threads + warp; }
static inline uint32_t proxy_column(const Checker *c, uint32_t thread) {
  return c->block_threads + c->block_warps + thread;
}
static inline uint32_t mbarrier_column(const Checker *c, uint32_t slot) {
  return 2 * c->block_threads + c->block_warps + slot;
}
static inline uint32_t init_column(const Checker *c, uint32_t warp) {
  return mbarrier_column(c, MBARRIER_SLOTS + BARRIERS) + warp;
}
static inline uint32_t global_proxy_column(const Checker *c, uint32_t warp) {
  return init_column(c, c->block_warps) + warp;
}
static inline uint32_t copy_column(const Checker *c, uint32_t thread) {
  return global_proxy_column(c, c->block_warps) + thread;
}

/* An access being made by some lanes of one warp, which have the same view. */
typedef struct {
  uint32_t thread; /* The first of them. */
  uint32_t lanes, kind, site, slot, space;
} Access;

/* shadow.c */
int shadow_access(Checker *c, Region *region, uint64_t offset, uint32_t size_bytes, const Access *access);
void shadow_clear(Checker *c, Region *region);

/* order.c */
void order_through_memory(Checker *c, const Access *access, uint64_t address);

/* atomics.c */
uint64_t atomic_result(int operation, uint32_t size_bytes, uint64_t old, uint64_t b, uint64_t swap);

#endif
