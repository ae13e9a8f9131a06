/* The controls of mock_driver.c, and what it saw. */
#include <stdint.h>

typedef struct {
  int version, capability[2]; /* Of devices 0 and 1. */
  int fail_at;                /* That call, counting from 1, fails. */
  int stays_failed;           /* So do all later ones, as after a fault in a kernel. */
  int capturing;
  uint32_t *fault_words[2]; /* The mapped memory of each device's context. */

  int calls, loads, launches, functions, waits, allocations, opted_in[2];
  int events, overlaps;
  double clock_ms; /* What events record. `on_launch` may move it on. */
  char kernel[64];
  unsigned blocks, threads, shared_bytes;
  void *stream;
  uint64_t map_extents[2], map_stride_bytes;
  uint32_t map_box[2];
  int map_type, map_swizzle;
  void (*on_launch)(void **arguments);
} Mock;

extern Mock mock;

/* Makes a context of that device current on this thread; -1 makes none current. */
void mock_use_device(int ordinal);
