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
      clock_join_into(place, c->threads[threads[end]].fence_view);
    clock_assign(place, clock_edit(*place, block, c->clock_width, &times));
    for (int64_t i = first; i < end; i++) {
      const Thread *thread = &c->threads[threads[i]];
      uint32_t *initialised = &times[init_column(c, threads[i] % c->block_threads / 32)];
      if (thread->init_fence_time > *initialised) *initialised = thread->init_fence_time;
      stamp(c, times, threads[i], thread->fence_time);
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

/* An mbarrier's phase ends: its waiters will learn of the arrivals so far, and of the copies that it counted. */
void sim_complete_phase(Checker *c, int64_t block, int64_t slot, int64_t arrivals_key, int64_t phase_key) {
  uint32_t *times;
  Clock *clock = clock_edit(table_find(&c->block_clocks, arrivals_key), c->first_block + block, c->clock_width, &times);
  times[mbarrier_column(c, slot)] = ++c->now;
  clock_assign(table_place(&c->block_clocks, phase_key), clock);
}

/* Every ordinary access that these threads know of comes before the async proxy's later ones. */
void sim_proxy_fence(Checker *c, int64_t count, const int64_t *threads) {
  Clock *before = NULL, *after = NULL;
  c->now++;
  for (int64_t i = 0; i < count; i++) {
    Thread *thread = &c->threads[threads[i]];
    thread->proxy_fence_time = c->last_release[threads[i] / 32] = c->now;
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
      }
    }
    clock_assign(&thread->view, clock_share(after));
  }
  clock_drop(before), clock_drop(after);
}

/* PTX ISA, "Release and Acquire Patterns": a fence acquires through the strong reads before it, and releases
 * through the strong writes after it. */
void sim_fence(Checker *c, int64_t count, const int64_t *threads) {
  c->now++;
  for (int64_t i = 0; i < count; i++) {
    Thread *thread = &c->threads[threads[i]];
    clock_join_into(&thread->view, thread->observed);
    clock_assign(&thread->observed, NULL);
    clock_assign(&thread->fence_view, clock_share(thread->view));
    thread->fence_time = c->last_release[threads[i] / 32] = c->now;
  }
}

void order_through_memory(Checker *c, uint32_t index, ClockTable *table, uint64_t key, unsigned kind) {
  Thread *thread = &c->threads[index];
  Clock *held = table_find(table, key);
  if (kind & READ) clock_join_into(kind & ACQUIRE ? &thread->view : &thread->observed, held);
  if (!(kind & WRITE)) return;
  Clock *released = NULL;
  if ((kind & RELEASE) || thread->fence_time) {
    uint32_t *times;
    Clock *view = kind & RELEASE ? thread->view : thread->fence_view;
    released = clock_edit(view, block_of(c, index), c->clock_width, &times);
    stamp(c, times, index, kind & RELEASE ? c->now : thread->fence_time);
  }
  /* An atomic carries on the releases before it; a store ends them. */
  if (held || released) clock_assign(table_place(table, key), clock_join(kind & READ ? held : NULL, released));
  clock_drop(released);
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
