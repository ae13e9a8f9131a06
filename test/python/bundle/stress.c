/* A real stub on the stand-in driver: `stress SCENARIO`. The bundle is `gather`, and `COPIES` lists its renamed copies. */
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gather.h"

#define EXPECT(condition) \
  if (!(condition)) printf("line %d: %s\n%s\n", __LINE__, #condition, texpr_gather_error()), exit(1)
#define OK(call) EXPECT((call) == 0)

enum { COUNT = 8, THREADS = 16, FAIL_AT = 1000 };
typedef texpr_status Launch(const int64_t *, void *const *, void *const *, void *, void *);

typedef struct {
  CUdeviceptr x, picks, y;
  CUstream stream;
  int first;
} Job;

static Job prepare(int first, int last_pick) {
  Job job = {.first = first};
  int x[COUNT], picks[COUNT];
  for (int i = 0; i < COUNT; i++) x[i] = first + i, picks[i] = i < COUNT - 1 ? COUNT - 1 - i : last_pick;
  OK(cuMemAlloc(&job.x, sizeof x) || cuMemAlloc(&job.picks, sizeof x) || cuMemAlloc(&job.y, sizeof x));
  OK(cuMemcpyHtoD(job.x, x, sizeof x) || cuMemcpyHtoD(job.picks, picks, sizeof x) || cuMemsetD32(job.y, 0, COUNT));
  OK(cuStreamCreate(&job.stream, CU_STREAM_NON_BLOCKING));
  return job;
}

static texpr_status start(const Job *job, Launch *launch) {
  void *in[] = {(void *)job->x, (void *)job->picks}, *out[] = {(void *)job->y};
  return launch((int64_t[]){COUNT, COUNT}, in, out, NULL, job->stream);
}

static int is_done(const Job *job) {
  int y[COUNT];
  OK(cuStreamSynchronize(job->stream) || cuMemcpyDtoH(y, job->y, sizeof y));
  return y[0] == job->first + COUNT - 1 && y[1] == y[0] - 1;
}

static void work(int first, Launch *launch) {
  Job job = prepare(first, 0);
  EXPECT(!start(&job, launch) && is_done(&job));
}

static void use_device(int device) {
  CUcontext context;
  OK(cuDevicePrimaryCtxRetain(&context, device) || cuCtxSetCurrent(context));
}

static pthread_barrier_t together;

static void *first_call(void *number) {
  int n = (int)(intptr_t)number;
  use_device(n % 2);
  Job job = prepare(100 * n, 0);
  pthread_barrier_wait(&together);
  if (n % 4 == 3) OK(start(&job, texpr_gather_tune));
  EXPECT(!start(&job, texpr_gather_launch) && !texpr_gather_fault(job.stream) && is_done(&job));
  use_device(1 - n % 2);
  work(n, texpr_gather_launch);
  return NULL;
}

static void threads_on_two_devices(void) {
  pthread_t threads[THREADS];
  OK(pthread_barrier_init(&together, NULL, THREADS));
  for (intptr_t n = 0; n < THREADS; n++) OK(pthread_create(&threads[n], NULL, first_call, (void *)n));
  for (int n = 0; n < THREADS; n++) OK(pthread_join(threads[n], NULL));
}

static void contexts_come_and_go(void) {
  for (int round = 0; round < 3; round++) {
    CUcontext context;
    OK(cuCtxCreate(&context, NULL, 0, round % 2));
    EXPECT(!texpr_gather_fault(NULL));
    Job job = prepare(round, COUNT);
    EXPECT(!start(&job, texpr_gather_launch) && is_done(&job));
    texpr_status status = round == 0   ? texpr_gather_fault(job.stream)
                          : round == 1 ? texpr_gather_poll()
                                       : start(&job, texpr_gather_launch);
    EXPECT(status == TEXPR_INDEX_FAULT && strstr(texpr_gather_error(), "<source>:2:") && !texpr_gather_poll());
    OK(cuCtxDestroy(context));
    EXPECT(texpr_gather_init() == TEXPR_DRIVER_ERROR && strstr(texpr_gather_error(), "no current CUDA context"));
  }
  for (int round = 0; round < 2; round++) {
    use_device(0);
    work(round, texpr_gather_launch);
    OK(cuDevicePrimaryCtxReset(0));
  }
}

static void a_first_launch_is_captured(void) {
  CUgraph graph;
  CUgraphExec replay;
  use_device(0);
  Job job = prepare(5, 0);
  OK(cuStreamBeginCapture(job.stream, CU_STREAM_CAPTURE_MODE_GLOBAL) || start(&job, texpr_gather_launch));
  EXPECT(texpr_gather_fault(job.stream) == TEXPR_INVALID_ARGUMENT && start(&job, texpr_gather_tune));
  OK(cuStreamEndCapture(job.stream, &graph) || cuGraphInstantiateWithFlags(&replay, graph, 0));
  EXPECT(!is_done(&job) && !cuGraphLaunch(replay, job.stream) && is_done(&job));
}

static void *poll_together(void *unused) {
  use_device(0);
  pthread_barrier_wait(&together);
  return texpr_gather_poll() == TEXPR_INDEX_FAULT ? &together : unused;
}

static void one_thread_learns_of_a_replays_fault(void) {
  CUgraph graph;
  CUgraphExec replay;
  pthread_t threads[THREADS];
  int told = 0;
  use_device(0);
  Job job = prepare(5, -1);
  OK(cuStreamBeginCapture(job.stream, CU_STREAM_CAPTURE_MODE_GLOBAL) || start(&job, texpr_gather_launch));
  OK(cuStreamEndCapture(job.stream, &graph) || cuGraphInstantiateWithFlags(&replay, graph, 0) || texpr_gather_poll());
  OK(cuGraphLaunch(replay, job.stream) || pthread_barrier_init(&together, NULL, THREADS));
  for (int n = 0; n < THREADS; n++) OK(pthread_create(&threads[n], NULL, poll_together, NULL));
  for (int n = 0; n < THREADS; n++) {
    void *result;
    OK(pthread_join(threads[n], &result));
    told += result != NULL;
  }
  EXPECT(told == 1);
}

static void a_fault_is_ignored(void) {
  use_device(0);
  Job job = prepare(5, COUNT);
  EXPECT(!start(&job, texpr_gather_launch) && is_done(&job));
}

static void many_bundles(void) {
  int count = 0;
  use_device(0);
#define X(n)                       \
  Launch texpr_gather##n##_launch; \
  work(count++, texpr_gather##n##_launch);
  COPIES
  EXPECT(count == 100);
}

/* Gives 0 once `call` is beyond the last. The test's driver takes an ordinal from FAIL_AT on as which call to fail. */
static int fail_one_call(int call) {
  CUdevice unused;
  OK(cuInit(0));
  use_device(0);
  Job job = prepare(call, 0);
  OK(cuDeviceGet(&unused, FAIL_AT + call));
  texpr_status status = texpr_gather_init();
  if (!status) status = start(&job, texpr_gather_launch);
  if (!status) status = texpr_gather_fault(job.stream);
  int has_failed = cuDeviceGet(&unused, FAIL_AT) == CUDA_SUCCESS;
  EXPECT(!status || (has_failed && status == TEXPR_DRIVER_ERROR && strstr(texpr_gather_error(), "OUT_OF_MEMORY")));
  EXPECT(!start(&job, texpr_gather_launch) && !texpr_gather_fault(job.stream) && is_done(&job));
  return has_failed ? 2 + !!status : 0;
}

static void each_driver_call_fails(void) {
  int status = 0, reported = 0;
  for (int call = 1; call == 1 || status; call++) {
    if (!fork()) exit(fail_one_call(call));
    EXPECT(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) != 1 && WEXITSTATUS(status) <= 3);
    reported += WEXITSTATUS(status) == 3;
  }
  EXPECT(reported >= 15);
}

#define SCENARIO(name) \
  if (!strcmp(argv[argc - 1], #name)) return name(), 0

int main(int argc, char **argv) {
  OK(cuInit(0));
  SCENARIO(threads_on_two_devices);
  SCENARIO(contexts_come_and_go);
  SCENARIO(a_first_launch_is_captured);
  SCENARIO(one_thread_learns_of_a_replays_fault);
  SCENARIO(many_bundles);
  SCENARIO(each_driver_call_fails);
  return a_fault_is_ignored(), 0;
}
