/* Calls the stubs of sweep.mlir on the mock driver. Each scenario is a process of its own, as a stub has state. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ampere.h"
#include "choices.h"
#include "idle.h"
#include "mock_driver.h"
#include "sweep.h"

#define EXPECT(condition) \
  if (!(condition)) printf("line %d: %s\n%s\n", __LINE__, #condition, texpr_sweep_error()), exit(1)
#define SAYS(text) EXPECT(strstr(texpr_sweep_error(), text))
#define REFUSES(text) \
  EXPECT(launch() == TEXPR_INVALID_ARGUMENT && !mock.launches); \
  SAYS(text); \
  reset()

#define AT(address) ((void *)(uintptr_t)(address))
enum { X = 0x1000000, STARTS = 0x2000000, ACC = 0x3000000, Y = 0x4000000, WORKSPACE = 0x5000000, STREAM = 0x77 };
enum { X_ROWS, X_COLUMNS, STARTS_LENGTH, T, ACC_LENGTH };

static int64_t shapes[5];
static float alpha;
static void *in[3], *out[2], *workspace;

static void reset(void) {
  memcpy(shapes, (int64_t[]){300, 16, 301, 5, 4}, sizeof shapes);
  in[0] = AT(X), in[1] = AT(STARTS), in[2] = &alpha, out[0] = AT(ACC), out[1] = AT(Y), workspace = AT(WORKSPACE);
  alpha = -1.5f;
}

static texpr_status launch(void) { return texpr_sweep_launch(shapes, in, out, workspace, AT(STREAM)); }

static void shapes_need_no_driver(void) {
  int64_t found[5];
  size_t bytes;
  EXPECT(!texpr_sweep_input_shapes((int64_t[]){300, 16, 5}, found) && !memcmp(found, shapes, sizeof found));
  EXPECT(!texpr_sweep_output_shapes(shapes, found) && found[0] == 300 && found[1] == 32);
  EXPECT(!texpr_sweep_workspace_bytes(shapes, &bytes) && bytes == 5 * 5 * 256);
  shapes[T] = 0;
  EXPECT(!texpr_sweep_workspace_bytes(shapes, &bytes) && bytes == 256);
  EXPECT(!texpr_sweep_workspace_exact(shapes, &bytes) && bytes == 0);
  EXPECT(!texpr_idle_output_shapes(NULL, found) && found[0] == 2 && found[1] == 5);
  EXPECT(!texpr_idle_workspace_bytes(NULL, &bytes) && bytes == 0);
  EXPECT(texpr_sweep_workspace_bytes(shapes, NULL) && texpr_sweep_output_shapes(shapes, NULL));
  EXPECT(!mock.calls);
}

static void see_tiled(void **arguments) {
  EXPECT(((unsigned char *)arguments[0])[127] == 0x5a);
  EXPECT(*(void **)arguments[1] == AT(Y) && *(float *)arguments[2] == -1.5f);
}

static void aligned_tensors_get_a_map(void) {
  mock.on_launch = see_tiled;
  EXPECT(!launch() && mock.launches == 1 && !strcmp(mock.kernel, "tiled") && mock.stream == AT(STREAM));
  EXPECT(mock.blocks == 3 && mock.threads == 256 && mock.shared_bytes == 65536);
  EXPECT(mock.map_extents[0] == 16 && mock.map_extents[1] == 300 && mock.map_stride_bytes == 32);
  EXPECT(mock.map_box[0] == 64 && mock.map_box[1] == 128 && mock.map_type == 9 && mock.map_swizzle == 3);
  EXPECT(!mock.waits && !mock.allocations);
}

static void misaligned_tensors_take_the_other_variant(void) {
  in[0] = AT(X + 2);
  EXPECT(!launch() && !strcmp(mock.kernel, "plain") && !mock.map_type);
}

static int64_t steps_seen;
static void see_step(void **arguments) {
  if (strcmp(mock.kernel, "step")) return;
  EXPECT(*(void **)arguments[0] == AT(WORKSPACE + 256) && *(void **)arguments[1] == AT(ACC));
  EXPECT(*(int64_t *)arguments[2] == 2 * steps_seen++ && *(unsigned char *)arguments[3] == 1);
}

static void a_loop_launches_each_step(void) {
  alpha = 2, mock.on_launch = see_step;
  EXPECT(!launch() && steps_seen == 3);
}

static void empty_tensors_may_be_null(void) {
  shapes[X_ROWS] = shapes[T] = 0, shapes[STARTS_LENGTH] = 1, shapes[X_COLUMNS] = INT64_C(1) << 48;
  in[0] = out[1] = workspace = NULL;
  EXPECT(!launch() && !mock.launches);
}

static void bad_shapes_are_refused(void) {
  shapes[X_ROWS] = 7;
  REFUSES("sweep.texpr:1:14: error: dimension 0 of `x` is 7, but must be R = 300\n"
          "note: R = 300 (dimension 0 of `starts`), C = 16 (dimension 1 of `x`), T = 5");
  shapes[ACC_LENGTH] = -4;
  REFUSES("dimension 0 of `acc` is -4, but must be 4");
  shapes[STARTS_LENGTH] = 0;
  REFUSES("the size `R` cannot be negative");
  shapes[T] = -1;
  REFUSES("the size `T` cannot be negative");
  shapes[X_COLUMNS] = 12;
  REFUSES("sweep.texpr:2:5: error: the condition `C % 8 == 0` does not hold");
  shapes[X_COLUMNS] = (INT64_C(1) << 48) + 8;
  REFUSES("the size `C` is too large: the limit is 2^48");
  shapes[X_COLUMNS] = INT64_C(1) << 48, shapes[STARTS_LENGTH] = (1 << 20) + 1, shapes[X_ROWS] = 1 << 20;
  REFUSES("`x` is too large");
  shapes[T] = INT64_C(1) << 32;
  REFUSES("the size of the workspace does not fit in 64 bits");
  shapes[STARTS_LENGTH] = INT64_MIN;
  REFUSES("error");
  shapes[STARTS_LENGTH] = 1 + (shapes[X_ROWS] = INT64_C(1) << 40), shapes[X_COLUMNS] = 0;
  in[0] = AT(2), in[1] = AT(INT64_C(1) << 50);
  REFUSES("a kernel would need 8589934592 blocks");
  EXPECT(texpr_sweep_launch(NULL, in, out, workspace, NULL));
  SAYS("`shapes` is a null pointer");
}

static void bad_pointers_are_refused(void) {
  in[1] = NULL;
  REFUSES("`starts` is a null pointer");
  in[2] = NULL;
  REFUSES("`alpha` is a null pointer");
  out[1] = AT(Y + 2);
  REFUSES("`y` is not aligned to its elements of 4 bytes");
  out[1] = AT(X + 300 * 16 * 2 - 4);
  REFUSES("the output `y` overlaps `x`");
  out[0] = AT(STARTS - 12);
  REFUSES("the output `acc` overlaps `starts`");
  out[0] = out[1];
  REFUSES("the output `y` overlaps `acc`");
  workspace = NULL;
  REFUSES("the workspace is a null pointer, but 6400 bytes are needed");
  workspace = AT(WORKSPACE + 128);
  REFUSES("the workspace is not aligned to 256 bytes");
  workspace = AT(X - 256);
  REFUSES("the workspace overlaps `x`");
  EXPECT(texpr_sweep_launch(shapes, NULL, out, workspace, NULL) && texpr_sweep_launch(shapes, in, NULL, workspace, NULL));
  in[1] = in[0], out[1] = AT(X + 300 * 16 * 2); /* Inputs may overlap, and an output may touch one. */
  EXPECT(!launch());
}

static void the_typed_function_wraps_launch(void) {
  mock.on_launch = see_tiled;
  EXPECT(!texpr_sweep(300, 16, 5, AT(X), AT(STARTS), -1.5f, AT(ACC), AT(Y), workspace, NULL) && mock.blocks == 3);
  EXPECT(!texpr_idle(AT(X), AT(Y), NULL, NULL) && mock.launches == 1 && mock.loads == 1);
}

static void each_device_gets_its_own_code(void) {
  shapes[STARTS_LENGTH] = 1 + (shapes[X_ROWS] = 50000);
  for (int round = 0; round < 4; round++) {
    mock_use_device(round % 2);
    EXPECT(!launch() && (int)mock.blocks == 100 + round % 2);
  }
  EXPECT(mock.loads == 2);
}

static void devices_of_one_kind_share_a_library(void) {
  mock.capability[1] = 90;
  EXPECT(!texpr_sweep_init() && mock.functions == 3 && !mock.launches);
  mock_use_device(1);
  EXPECT(!launch() && mock.loads == 1 && mock.opted_in[1] == 65536);
}

static void a_gpu_without_code_is_named(void) {
  EXPECT(texpr_ampere_init() == TEXPR_NO_CODE && strstr(texpr_ampere_error(), "help: build with --arch sm_90a"));
  EXPECT(!*texpr_sweep_error());
  mock.capability[0] = 120;
  EXPECT(launch() == TEXPR_NO_CODE && !mock.loads);
  SAYS("compute capability 12.0");
  mock.capability[0] = 89;
  EXPECT(!texpr_ampere_init());
}

static void an_old_driver_is_named(void) {
  mock.version = 12080;
  EXPECT(launch() == TEXPR_NO_DRIVER);
  SAYS("it supports CUDA 12.8, and this code needs 13.0");
}

static void a_context_is_needed(void) {
  mock_use_device(-1);
  EXPECT(launch() == TEXPR_DRIVER_ERROR);
  SAYS("no current CUDA context");
}

static void a_failed_driver_call_is_reported_and_tried_again(void) {
  int failures = 0;
  for (int call = 1;; call++, failures++) {
    mock.fail_at = mock.calls + call;
    if (!launch()) break;
    SAYS("failed with CUDA_ERROR_OUT_OF_MEMORY (2)");
    EXPECT(!mock.launches);
  }
  EXPECT(failures >= 7 && mock.launches == 1 && mock.loads == 1);
}

static void a_fault_is_reported_once(void) {
  EXPECT(!launch());
  *mock.fault_words[0] = 12 * 4096 + 34;
  EXPECT(texpr_sweep_fault(NULL) == TEXPR_INDEX_FAULT);
  EXPECT(!strcmp(texpr_sweep_error(), "sweep.texpr:12:34: error: an index is out of bounds"));
  EXPECT(!texpr_sweep_fault(NULL));
  mock.waits = 0;
  EXPECT(!texpr_idle_fault(NULL) && mock.waits == 1);
}

static void a_fault_is_reported_without_waiting(void) {
  EXPECT(!texpr_sweep_poll() && !texpr_idle_poll());
  *mock.fault_words[0] = 12 * 4096 + 34;
  EXPECT(texpr_sweep_poll() == TEXPR_INDEX_FAULT && !texpr_sweep_poll());
  *mock.fault_words[0] = 12 * 4096 + 34;
  mock_use_device(1);
  EXPECT(!launch() && mock.launches == 1);
  mock_use_device(0);
  mock.capturing = 1;
  EXPECT(!launch() && mock.launches == 2);
  mock.capturing = 0;
  EXPECT(launch() == TEXPR_INDEX_FAULT && mock.launches == 2);
  SAYS("sweep.texpr:12:34: error: an index is out of bounds\nnote: an earlier call of `sweep` caused this");
  EXPECT(!launch() && mock.launches == 3 && !mock.waits);
}

static void a_first_launch_may_be_captured(void) {
  mock.capturing = 1;
  EXPECT(!launch() && texpr_sweep_fault(AT(STREAM)) == TEXPR_INVALID_ARGUMENT && !mock.waits);
}

static void *launch_from_thread(void *number) {
  mock_use_device((uintptr_t)number % 2);
  for (int i = 0; i < 50; i++) EXPECT(!launch());
  EXPECT(!*texpr_sweep_error() && texpr_sweep_launch(NULL, in, out, NULL, NULL));
  return NULL;
}

static void threads_share_the_first_call(void) {
  pthread_t threads[16];
  for (uintptr_t i = 0; i < 16; i++) EXPECT(!pthread_create(&threads[i], NULL, launch_from_thread, AT(i)));
  for (int i = 0; i < 16; i++) pthread_join(threads[i], NULL);
  EXPECT(mock.launches == 16 * 50 && mock.loads == 2 && !*texpr_sweep_error());
}

/* The kernels of choices.mlir have different initials. Those in `fast` take a tenth of the time of the others. */
static char launched[3];
static const char *fast;

static void take_time(void **arguments) {
  launched[0] = launched[1], launched[1] = mock.kernel[0];
  mock.clock_ms += strchr(fast, mock.kernel[0]) ? 0.1 : 1;
}

static texpr_status tune(int64_t n, uintptr_t x, const char *fastest) {
  mock.on_launch = take_time, fast = fastest;
  return texpr_choices_tune(&n, NULL, (void *[]){AT(x)}, NULL, AT(STREAM));
}

static int takes(int64_t n, uintptr_t x, const char *initials) {
  return !texpr_choices(n, AT(x), NULL, AT(STREAM)) && !strcmp(launched, initials);
}

static void tuning_is_remembered_for_its_shapes_and_device(void) {
  EXPECT(!tune(5, X, "wt") && takes(5, X, "wt") && takes(6, X, "nl") && takes(5, X + 4, "nl") && !mock.events);
  EXPECT(!tune(500, X, "sl") && takes(500, X, "sl") && takes(5, X, "wt") && takes(501, X, "wt"));
  EXPECT(!tune(500, X, "nt") && takes(500, X, "nt"));
  EXPECT(2 * mock.overlaps == mock.launches); /* Only the second kernel of each run, timed or not. */
  mock_use_device(1);
  EXPECT(takes(500, X, "wt"));
}

static void tuning_overrules_only_preferences(void) {
  EXPECT(!tune(5, X + 4, "wt") && takes(5, X + 4, "nt"));
  EXPECT(!tune(7, X, "") && takes(7, X, "nl"));
  EXPECT(!tune(0, X, "w") && tune(-1, X, "w") == TEXPR_INVALID_ARGUMENT);
  mock.launches = 0;
  EXPECT(!texpr_sweep_tune(shapes, in, out, workspace, AT(STREAM)) && !mock.launches);
  mock.capturing = 1;
  EXPECT(tune(5, X, "w") == TEXPR_INVALID_ARGUMENT && strstr(texpr_choices_error(), "captured") && !mock.launches);
}

static void tuning_forgets_the_oldest_shapes(void) {
  for (int n = 100; n <= 356; n++) EXPECT(!tune(n, X, "nl"));
  EXPECT(takes(100, X, "wt") && takes(101, X, "nl") && takes(356, X, "nl"));
}

static void tuning_that_fails_changes_nothing(void) {
  EXPECT(!texpr_choices_init());
  for (int step = 1; step < 120; step++) {
    mock.fail_at = mock.calls + step;
    EXPECT(tune(5, X, "wt") == TEXPR_DRIVER_ERROR && !mock.events && takes(5, X, "nl"));
  }
}

#define SCENARIO(name) \
  if (!strcmp(argv[argc - 1], #name)) return name(), 0

int main(int argc, char **argv) {
  reset();
  mock_use_device(0);
  SCENARIO(shapes_need_no_driver);
  SCENARIO(aligned_tensors_get_a_map);
  SCENARIO(misaligned_tensors_take_the_other_variant);
  SCENARIO(a_loop_launches_each_step);
  SCENARIO(empty_tensors_may_be_null);
  SCENARIO(bad_shapes_are_refused);
  SCENARIO(bad_pointers_are_refused);
  SCENARIO(the_typed_function_wraps_launch);
  SCENARIO(each_device_gets_its_own_code);
  SCENARIO(devices_of_one_kind_share_a_library);
  SCENARIO(a_gpu_without_code_is_named);
  SCENARIO(an_old_driver_is_named);
  SCENARIO(a_context_is_needed);
  SCENARIO(a_failed_driver_call_is_reported_and_tried_again);
  SCENARIO(a_fault_is_reported_once);
  SCENARIO(a_fault_is_reported_without_waiting);
  SCENARIO(a_first_launch_may_be_captured);
  SCENARIO(threads_share_the_first_call);
  SCENARIO(tuning_is_remembered_for_its_shapes_and_device);
  SCENARIO(tuning_overrules_only_preferences);
  SCENARIO(tuning_forgets_the_oldest_shapes);
  SCENARIO(tuning_that_fails_changes_nothing);
  return 2;
}
