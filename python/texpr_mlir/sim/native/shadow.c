/* Finds races. Each cell of memory lists the accesses that a later one must be ordered after. */
#include <stdlib.h>

#include "checker.h"

/* With release and acquire, every block's access may matter. Past this many the rest go unlisted, which can hide
 * a race but never invents one. */
enum { LONGEST_LIST = 256 };

static uint32_t new_entry(Checker *c, Entry entry) {
  uint32_t at = c->free_entry;
  if (at) {
    c->free_entry = c->entries[at].next;
  } else {
    at = ++c->entry_count;
    if (at >= c->entry_capacity) {
      c->entry_capacity = at + at / 2 + 1024;
      c->entries = resize(c->entries, (size_t)c->entry_capacity * sizeof(Entry));
    }
  }
  c->entries[at] = entry;
  return at;
}

static void unlink_entry(Checker *c, uint32_t *link) {
  uint32_t at = *link;
  *link = c->entries[at].next;
  c->entries[at].next = c->free_entry;
  c->free_entry = at;
}

static uint32_t copy_list(Checker *c, uint32_t at) {
  uint32_t head = 0;
  for (; at; at = c->entries[at].next) {
    Entry entry = c->entries[at];
    entry.next = head;
    head = new_entry(c, entry);
  }
  return head;
}

static Page *page_for(Checker *c, Region *region, uint64_t number, uint32_t cell_shift) {
  if (!region->pages) {
    region->pages = allocate_zeros(region->size_bytes / PAGE_BYTES + 1, sizeof(Page *));
    region->first_page = region->end_page = number;
  }
  Page *old = region->pages[number];
  if (old && old->cell_shift <= cell_shift) return old;
  uint32_t cells = PAGE_BYTES >> cell_shift;
  Page *page = allocate_zeros(1, sizeof(Page) + cells * sizeof(uint32_t));
  page->cell_shift = cell_shift;
  if (old) {
    uint32_t parts = 1u << (old->cell_shift - cell_shift);
    for (uint32_t i = 0; i < cells; i++)
      page->heads[i] = i % parts ? copy_list(c, old->heads[i / parts]) : old->heads[i / parts];
    free(old);
  }
  if (number < region->first_page) region->first_page = number;
  if (number >= region->end_page) region->end_page = number + 1;
  return region->pages[number] = page;
}

void shadow_clear(Checker *c, Region *region) {
  if (!region->pages) return;
  for (uint64_t number = region->first_page; number < region->end_page; number++) {
    Page *page = region->pages[number];
    if (!page) continue;
    if (c->entries)
      for (uint32_t i = 0; i < (uint32_t)PAGE_BYTES >> page->cell_shift; i++)
        while (page->heads[i]) unlink_entry(c, &page->heads[i]);
    free(page);
  }
  free(region->pages);
  region->pages = NULL;
}

/* When a lane's part of `entry` ended, or 0 if it has not been waited for. */
static uint32_t end_time(const Checker *c, const Entry *entry, uint32_t lane) {
  if (ending(entry->kind) == AT_ONCE) return entry->time;
  uint32_t first_warp = c->first_block * c->block_warps;
  if (entry->warp < first_warp) return 1; /* Its block has gone, and its queues with it. */
  const Queue *queues = c->threads[(entry->warp - first_warp) * 32 + lane].queues;
  const Queue *queue = queues ? &queues[ending(entry->kind) - 1] : NULL;
  return queue && entry->time < queue->completed ? queue->groups[entry->time].completed_at : 0;
}

/* When an mbarrier was told of the end of a lane's part of `entry`, or 0. */
static uint32_t signal_time(const Checker *c, const Entry *entry, uint32_t lane) {
  uint32_t first_warp = c->first_block * c->block_warps;
  if (ending(entry->kind) != COPY_QUEUE || entry->warp < first_warp) return 0;
  const Queue *queues = c->threads[(entry->warp - first_warp) * 32 + lane].queues;
  const Queue *queue = queues ? &queues[COPY_QUEUE - 1] : NULL;
  return queue && entry->time < queue->signalled ? queue->groups[entry->time].signalled_at : 0;
}

/* FINE if all of `entry` happens before `access`; else the fault, with the lane at fault in the report. */
static int check_order(Checker *c, const Entry *entry, const Access *access, uint32_t warp) {
  const Thread *thread = &c->threads[access->thread];
  uint32_t own_block = c->first_block + thread->block;
  int is_near = entry->warp - own_block * c->block_warps < c->block_warps;
  uint32_t block = is_near ? own_block : entry->warp / c->block_warps;
  uint32_t warp_in_block = entry->warp - block * c->block_warps;
  const uint32_t *known = clock_row(thread->view, block);
  int unfinished = is_near ? NOT_WAITED : RACE; /* No wait could help another block. */
  c->report.other_lane = 0;
  if (ending(entry->kind) == BY_MBARRIER) {
    uint32_t owner = block - block % c->cluster_blocks + entry->lanes / MBARRIER_SLOTS;
    if (owner != block) known = clock_row(thread->view, owner);
    if (known && known[mbarrier_column(c, entry->lanes % MBARRIER_SLOTS)] >= entry->time) return FINE;
    return owner == own_block ? NOT_WAITED : unfinished;
  }
  if ((entry->kind & INITIALISES) && known && known[init_column(c, warp_in_block)] >= entry->time) return FINE;
  int crosses_proxies = (access->kind & ASYNC_PROXY) && !(entry->kind & ASYNC_PROXY);
  for (uint32_t lanes = entry->lanes; lanes; lanes &= lanes - 1) {
    uint32_t lane = __builtin_ctz(lanes), other = warp_in_block * 32 + lane, time = end_time(c, entry, lane);
    int whole = entry->kind & WHOLE_WARP, own = entry->warp == warp && (whole || access->lanes == 1u << lane);
    c->report.other_lane = lane;
    uint32_t signalled = signal_time(c, entry, lane);
    if (signalled && known && known[copy_column(c, other)] >= signalled) {
      if (crosses_proxies && known[proxy_column(c, other)] < signalled) return NO_PROXY_FENCE;
      continue;
    }
    if (!time) return unfinished;
    if (!own && !(known && known[whole ? warp_column(c, warp_in_block) : other] >= time)) {
      uint32_t not_its_own = entry->warp == warp ? access->lanes & ~(1u << lane) : access->lanes;
      c->report.thread = (access->thread & ~31u) + __builtin_ctz(not_its_own);
      return RACE;
    }
    if (crosses_proxies && !(own && thread->proxy_fence_time >= time) &&
        !(known && known[proxy_column(c, other)] >= time))
      return NO_PROXY_FENCE;
    if (crosses_proxies && access->space == GLOBAL && (entry->kind & WRITE) &&
        !(own && thread->global_proxy_fence_time >= time) &&
        !(known && known[global_proxy_column(c, warp_in_block)] >= time))
      return NO_PROXY_FENCE;
  }
  return access->kind & READ_ONLY ? NOT_READ_ONLY : FINE;
}

static int visit_cell(Checker *c, uint32_t *head, const Access *access, Entry fresh) {
  unsigned kind = fresh.kind, by_mbarrier = ending(kind) == BY_MBARRIER;
  int replaces_all = (kind & (WRITE | STRONG)) == WRITE, listed = 0, length = 0, from_two_blocks = 0;
  /* PTX ISA, "Observation Order": an atomic comes after the ones whose result it reads. That is relied on only by a
   * thread that synchronises, as the last block does when it resets a counter; for others it would be luck. */
  int observes = (access->kind & (READ | WRITE)) == (READ | WRITE) &&
                 ((access->kind & RELEASE) || c->threads[access->thread].near.time);
  uint32_t own_first_warp = (c->first_block + c->threads[access->thread].block) * c->block_warps;
  int64_t first_warp_of_alike = -1; /* Of the block of an entry of this kind. */
  for (uint32_t *link = head; *link; length++) {
    Entry *entry = &c->entries[*link];
    if (((entry->kind | kind) & WRITE) && !(entry->kind & kind & STRONG)) {
      int fault = check_order(c, entry, access, fresh.warp);
      if (fault) {
        c->report.other_warp = entry->warp, c->report.other_site = entry->site, c->report.other_kind = entry->kind;
        return fault;
      }
    }
    int obsolete = replaces_all || (observes && entry->kind == (WRITE | STRONG));
    if (!obsolete && entry->kind == kind) {
      if (entry->warp != fresh.warp) {
        if (first_warp_of_alike >= 0) from_two_blocks |= entry->warp - (uint32_t)first_warp_of_alike >= c->block_warps;
        else if (entry->warp - own_first_warp < c->block_warps) first_warp_of_alike = own_first_warp;
        else first_warp_of_alike = entry->warp - entry->warp % c->block_warps;
      } else if (by_mbarrier) {
        obsolete = entry->lanes == fresh.lanes;
      } else if (!listed && (ending(kind) ? entry->time == fresh.time
                                          : entry->time > c->last_release[access->thread / 32])) {
        /* Nobody can know of one of the two and not of the other. */
        entry->lanes |= fresh.lanes, entry->time = fresh.time, entry->site = fresh.site;
        listed = 1;
      } else {
        obsolete = !(entry->lanes &= ~fresh.lanes);
      }
    }
    if (obsolete) unlink_entry(c, link);
    else link = &entry->next;
  }
  /* If blocks cannot be ordered, whatever conflicts with this access already races with one of those two. */
  if (listed || (from_two_blocks && (!c->ordering || length >= LONGEST_LIST))) return FINE;
  fresh.next = *head;
  *head = new_entry(c, fresh);
  return FINE;
}

int shadow_access(Checker *c, Region *region, uint64_t offset, uint32_t size_bytes, const Access *access) {
  Entry fresh = {c->first_block * c->block_warps + access->thread / 32, access->lanes, c->now, access->site,
                 access->kind & 255, 0};
  unsigned ends = ending(access->kind);
  if (access->kind & WHOLE_WARP) fresh.lanes = 1;
  if (ends == BY_MBARRIER) {
    fresh.lanes = access->slot;
  } else if (ends != AT_ONCE) {
    const Queue *queues = c->threads[access->thread].queues;
    fresh.time = queues ? queues[ends - 1].committed : 0;
  }
  Page *page = page_for(c, region, offset / PAGE_BYTES, __builtin_ctz(size_bytes));
  uint32_t *head = &page->heads[offset % PAGE_BYTES >> page->cell_shift];
  for (uint32_t cells = size_bytes >> page->cell_shift; cells--; head++) {
    int fault = visit_cell(c, head, access, fresh);
    if (fault) return fault;
  }
  return FINE;
}
