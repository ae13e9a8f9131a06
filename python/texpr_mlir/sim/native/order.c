/* Happens-before: what barriers, fences, waits and atomics let a thread know.
 *
 * Time is one counter for the launch. An access happens before a thread's next step if the thread's view holds, for
 * whoever made it, a time no earlier than its end.
 */
#include "checker.h"

static uint32_t block_of(const Checker *c, int64_t thread) { return c->first_block + c->threads[thread].block; }

static void stamp(Checker *c, uint32_t *times, int64_t thread, uint32_t time) {
  uint32_t in_block = thread % c->block_threads, proxy_time = c->threads[thread].proxy_fence_time;
  uint32_t *warp = &times[warp_column(c, in_block / 32)], *proxy = &times[proxy_column(c, in_block)];
  if (time > times[in_block]) times[in_block] = time;
  if (time > *warp) *warp = time;
  if (proxy_time <= time && proxy_time > *proxy) *proxy = proxy_time;
  uint32_t *global = &times[global_proxy_column(c, in_block / 32)];
  uint32_t global_time = c->threads[thread].global_proxy_fence_time;
  if (global_time <= time && global_time > *global) *global = global_time;
  c->last_release[thread / 32] = c->now;
}

/* Each thread adds all that it knows and has done to the clock under its key. */
void sim_release(Checker *c, int64_t count, const int64_t *threads, const int64_t *keys) {
  c->now++;
  for (int64_t first = 0, end; first < count; first = end) {
    Clock **place = table_place(&c->block_clocks, keys[first]), *last = NULL;
    uint32_t block = block_of(c, threads[first]);
    for (end = first; end < count && keys[end] == keys[first] && block_of(c, threads[end]) == block; end++)
      if (c->threads[threads[end]].view != last) clock_join_into(place, last = c->threads[threads[end]].view);
    uint32_t *times;
    clock_assign(place, clock_edit(*place, block, c->clock_width, &times));
    for (int64_t i = first; i < end; i++) stamp(c, times, threads[i], c->now);
  }
}

/* A relaxed arrival adds only that its block has started, and what the thread's fences have released. */
void sim_release_fenced(Checker *c, int64_t count, const int64_t *threads, const int64_t *keys) {
  for (int64_t first = 0, end; first < count; first = end) {
    Clock **place = table_place(&c->block_clocks, keys[first]);
    uint32_t block = block_of(c, threads[first]), *times;
    for (end = first; end < count && keys[end] == keys[first] && block_of(c, threads[end]) == block; end++)
      clock_join_into(place, c->threads[threads[end]].near.view);
    clock_assign(place, clock_edit(*place, block, c->clock_width, &times));
    for (int64_t i = first; i < end; i++) {
      const Thread *thread = &c->threads[threads[i]];
      uint32_t *initialised = &times[init_column(c, threads[i] % c->block_threads / 32)];
      if (thread->init_fence_time > *initialised) *initialised = thread->init_fence_time;
      stamp(c, times, threads[i], thread->near.time);
    }
  }
}

void sim_init_fence(Checker *c, int64_t count, const int64_t *threads) {
  c->now++;
  for (int64_t i = 0; i < count; i++) c->threads[threads[i]].init_fence_time = c->now;
}

void sim_acquire(Checker *c, int64_t count, const int64_t *threads, const int64_t *keys) {
  Clock *before = NULL, *after = NULL;
  for (int64_t i = 0; i < count; i++) {
    Clock **view = &c->threads[threads[i]].view;
    if (!i || keys[i] != keys[i - 1] || *view != before) {
      clock_assign(&before, clock_share(*view));
      clock_assign(&after, clock_join(*view, table_find(&c->block_clocks, keys[i])));
    }
    clock_assign(view, clock_share(after));
  }
  clock_drop(before), clock_drop(after);
}

void sim_forget(Checker *c, int64_t count, const int64_t *keys) {
  for (int64_t i = 0; i < count; i++)
    if (!i || keys[i] != keys[i - 1]) clock_assign(table_place(&c->block_clocks, keys[i]), NULL);
}

/* A copy ends after it starts, so the clock under each thread's key learns how far the warps and the phases that the
 * thread knows of have got. It learns of no write. */
void sim_release_progress(Checker *c, int64_t count, const int64_t *threads, const int64_t *keys) {
  uint32_t *times;
  c->now++;
  for (int64_t first = 0, end; first < count; first = end) {
    Clock **place = table_place(&c->block_clocks, keys[first]), *view = c->threads[threads[first]].view;
    uint32_t block = block_of(c, threads[first]);
    for (uint32_t row = 0; view && row < view->count; row++) {
      const uint32_t *known = view->rows[row]->time;
      clock_assign(place, clock_edit(*place, view->rows[row]->block, c->clock_width, &times));
      for (uint32_t at = warp_column(c, 0); at < init_column(c, 0); at++) {
        if (at == proxy_column(c, 0)) at = mbarrier_column(c, 0);
        if (known[at] > times[at]) times[at] = known[at];
      }
    }
    clock_assign(place, clock_edit(*place, block, c->clock_width, &times));
    for (end = first; end < count && keys[end] == keys[first] && block_of(c, threads[end]) == block; end++) {
      if (c->threads[threads[end]].view != view) break;
      times[warp_column(c, threads[end] % c->block_threads / 32)] = c->last_release[threads[end] / 32] = c->now;
    }
  }
}

/* Ends a phase of a barrier or an mbarrier. Its `mark` holds the time, the block and the slot, from the top down. */
static uint32_t *end_phase(Checker *c, int64_t block, int64_t slot, int64_t from_key, int64_t to_key, int64_t *mark) {
  uint32_t *times;
  Clock *clock = clock_edit(table_find(&c->block_clocks, from_key), c->first_block + block, c->clock_width, &times);
  clock_assign(table_place(&c->block_clocks, to_key), clock);
  times[mbarrier_column(c, slot)] = ++c->now;
  *mark = (int64_t)c->now << 32 | block << 8 | slot;
  return times;
}

/* Barrier `numbers[i]`, whose clock is under `channel` plus that, gets a new one of `marks`. */
void sim_open_barriers(Checker *c, int64_t count, const int64_t *numbers, int64_t channel, int64_t *marks) {
  for (const int64_t *n = numbers; n < numbers + count; n++)
    end_phase(c, *n / BARRIERS, MBARRIER_SLOTS + *n % BARRIERS, channel + *n, channel + *n, &marks[*n]);
}

/* An mbarrier's phase ends: its waiters will learn of the arrivals so far, and of the copies that it counted.
 * `waits` holds when each warp last waited on it. Returns a warp whose wait may come later than this, or -1. */
int sim_complete_phase(Checker *c, int64_t block, int64_t slot, int64_t arrivals_key, int64_t phase_key, int64_t *mark,
                       const uint32_t *waits) {
  const uint32_t *times = end_phase(c, block, slot, arrivals_key, phase_key, mark);
  for (uint32_t warp = 0; warp < c->block_warps; warp++)
    if (times[warp_column(c, warp)] < waits[warp]) return warp;
  return -1;
}

void sim_note_waits(Checker *c, int64_t count, const int64_t *threads, uint32_t *waits) {
  c->now++;
  for (int64_t i = 0; i < count; i++) waits[threads[i] % c->block_threads / 32] = c->now;
}

/* The first thread that may not come after the end of the phase with its mark, or -1. A mark of 0 asks nothing. */
int sim_find_early(Checker *c, int64_t count, const int64_t *threads, const int64_t *marks, int64_t mark_stride) {
  for (int64_t i = 0; i < count; i++, marks += mark_stride) {
    const uint32_t *known = clock_row(c->threads[threads[i]].view, c->first_block + ((uint32_t)*marks >> 8));
    if ((known ? known[mbarrier_column(c, *marks & 255)] : 0) < (uint64_t)*marks >> 32) return threads[i];
  }
  return -1;
}

/* Every ordinary access that these threads know of comes before the async proxy's later ones. */
void sim_proxy_fence(Checker *c, int64_t count, const int64_t *threads, int64_t of_global) {
  Clock *before = NULL, *after = NULL;
  c->now++;
  for (int64_t i = 0; i < count; i++) {
    Thread *thread = &c->threads[threads[i]];
    thread->proxy_fence_time = c->last_release[threads[i] / 32] = c->now;
    if (of_global) thread->global_proxy_fence_time = c->now;
    if (!thread->view) continue;
    if (thread->view != before) {
      clock_assign(&before, clock_share(thread->view));
      clock_assign(&after, clock_share(before));
      for (uint32_t row = 0; row < before->count; row++) {
        uint32_t *times;
        clock_assign(&after, clock_edit(after, before->rows[row]->block, c->clock_width, &times));
        for (uint32_t other = 0; other < c->block_threads; other++) {
          uint32_t copied = copy_column(c, other) < c->clock_width ? times[copy_column(c, other)] : 0;
          times[proxy_column(c, other)] = copied > times[other] ? copied : times[other];
        }
        for (uint32_t warp = 0; of_global && warp < c->block_warps; warp++)
          times[global_proxy_column(c, warp)] = times[warp_column(c, warp)];
      }
    }
    clock_assign(&thread->view, clock_share(after));
  }
  clock_drop(before), clock_drop(after);
}

/* PTX ISA, "Release and Acquire Patterns": a fence acquires through the strong reads before it, and releases
 * through the strong writes after it. */
void sim_fence(Checker *c, int64_t count, const int64_t *threads, int64_t is_far) {
  c->now++;
  for (int64_t i = 0; i < count; i++) {
    Thread *thread = &c->threads[threads[i]];
    Fence *fences[] = {&thread->near, &thread->far};
    for (int at = 0; at <= is_far; at++) {
      clock_join_into(&thread->view, fences[at]->observed);
      clock_assign(&fences[at]->observed, NULL);
    }
    for (int at = 0; at <= is_far; at++) {
      clock_assign(&fences[at]->view, clock_share(thread->view));
      fences[at]->time = c->last_release[threads[i] / 32] = c->now;
    }
  }
}

static void order_in_scope(Checker *c, const Access *access, Fence *fence, ClockTable *table, uint64_t key) {
  unsigned index = access->thread, kind = access->kind;
  Thread *thread = &c->threads[index];
  Clock *held = table_find(table, key);
  if (kind & READ) clock_join_into(kind & ACQUIRE ? &thread->view : &fence->observed, held);
  if (!(kind & WRITE)) return;
  Clock *released = NULL;
  if ((kind & RELEASE) || fence->time) {
    uint32_t *times;
    Clock *view = kind & RELEASE ? thread->view : fence->view;
    released = clock_edit(view, block_of(c, index), c->clock_width, &times);
    stamp(c, times, index, kind & RELEASE ? c->now : fence->time);
  }
  /* An atomic carries on the releases before it; a store ends them. */
  if (held || released) clock_assign(table_place(table, key), clock_join(kind & READ ? held : NULL, released));
  clock_drop(released);
}

/* PTX ISA, "Scope". For near fences, each cluster has its own clock for an address in global memory. */
void order_through_memory(Checker *c, const Access *access, uint64_t address) {
  Thread *thread = &c->threads[access->thread];
  uint64_t cluster = thread->block / c->cluster_blocks;
  if (access->space != GLOBAL) return order_in_scope(c, access, &thread->near, &c->block_clocks, address | 1ull << 62);
  order_in_scope(c, access, &thread->far, &c->global_clocks, address);
  if (c->ordering & ORDERS_NEAR)
    order_in_scope(c, access, &thread->near, &c->block_clocks, (address ^ cluster << 52) | 1ull << 63);
}

static Queue *queue_of(Checker *c, int64_t thread, int64_t which) {
  if (!c->threads[thread].queues) c->threads[thread].queues = allocate_zeros(QUEUES, sizeof(Queue));
  return &c->threads[thread].queues[which - 1];
}

static void end_group(Queue *queue, int is_open) {
  if (queue->committed == queue->capacity) {
    queue->capacity = 2 * queue->capacity + 8;
    queue->groups = resize(queue->groups, queue->capacity * sizeof(Group));
  }
  queue->groups[queue->committed++] = (Group){.is_open = is_open};
}

void sim_commit_group(Checker *c, int64_t count, const int64_t *threads, int64_t which) {
  for (int64_t i = 0; i < count; i++) end_group(queue_of(c, threads[i], which), 0);
}

/* The clock under each thread's key learns that its copies so far have ended, and nothing else of it. */
void sim_signal_copies(Checker *c, int64_t count, const int64_t *threads, const int64_t *keys) {
  uint32_t *times = NULL;
  c->now++;
  for (int64_t i = 0; i < count; i++) {
    Queue *queue = queue_of(c, threads[i], COPY_QUEUE);
    end_group(queue, 1);
    while (queue->signalled < queue->committed) queue->groups[queue->signalled++].signalled_at = c->now;
    if (!i || keys[i] != keys[i - 1]) {
      Clock **place = table_place(&c->block_clocks, keys[i]);
      clock_assign(place, clock_edit(*place, block_of(c, threads[i]), c->clock_width, &times));
    }
    times[copy_column(c, threads[i] % c->block_threads)] = c->now;
  }
}

void sim_wait_group(Checker *c, int64_t count, const int64_t *threads, int64_t which, int64_t left_pending) {
  c->now++;
  for (int64_t i = 0; i < count; i++) {
    Queue *queue = queue_of(c, threads[i], which);
    uint32_t end = queue->committed;
    for (int64_t left = left_pending; end > queue->completed; end--)
      if (!queue->groups[end - 1].is_open && !left--) break;
    while (queue->completed < end) queue->groups[queue->completed++].completed_at = c->now;
  }
}
