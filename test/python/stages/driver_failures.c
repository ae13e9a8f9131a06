/* Calls `f`, which has two cuts and two results, on the mock driver, with a failure at each of its calls in turn. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "f.h"
#include "mock_driver.h"

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, texpr_f_error()), exit(1)))

enum { FOUND = 3, NO_FAILURE = 7 };
static int live, waits_at_launch = -1;

static void note_launch(void **arguments) { (void)arguments, waits_at_launch = mock.waits; }

/* No kernel runs, so a size that is read back is what this left there. */
static void *allocate(void *context, size_t bytes) {
  int64_t *memory = malloc(bytes + sizeof *memory);
  return (void)context, live++, *memory = FOUND, memory;
}

/* Only a context that has failed for good is not waited for. The sanitizer finds a pointer that is freed twice. */
static void release(void *context, void *memory) {
  EXPECT(mock.waits > waits_at_launch || (mock.stays_failed && mock.calls > mock.fail_at));
  (void)context, live--, free(memory);
}

static texpr_status call(void) {
  static float x[64];
  const texpr_allocator allocator = {allocate, release, NULL};
  int64_t shapes[] = {64}, out_shapes[2] = {0};
  void *in[] = {x}, *out[] = {&live, &live};
  texpr_status status = texpr_f_launch_with(&allocator, shapes, in, out, out_shapes, NULL);
  if (status == TEXPR_OK) {
    EXPECT(live == 2 && out_shapes[0] == FOUND && out_shapes[1] == FOUND);
    release(NULL, out[0]), release(NULL, out[1]);
  }
  EXPECT(!live && (status == TEXPR_OK || (!out[0] && !out[1])));
  return status;
}

/* Prints the message. A later call must then work. */
static int fail_once(int at, int stays_failed) {
  mock.fail_at = at, mock.stays_failed = stays_failed, mock.on_launch = note_launch;
  mock_use_device(0);
  texpr_status status = call();
  if (mock.calls < at) return EXPECT(status == TEXPR_OK), NO_FAILURE;
  EXPECT(status == TEXPR_DRIVER_ERROR);
  printf("%s\n", texpr_f_error());
  mock.fail_at = mock.stays_failed = 0, waits_at_launch = -1;
  return EXPECT(call() == TEXPR_OK), 0;
}

/* Each failure has a process of its own, so that those in loading the kernels are reached too. */
int main(int argc, char **argv) {
  for (int at = 1, status;; at++) {
    if (!fork()) exit(fail_once(at, argc > 1 && !strcmp(argv[1], "for good")));
    wait(&status);
    if (status) return !WIFEXITED(status) || WEXITSTATUS(status) != NO_FAILURE;
  }
}
