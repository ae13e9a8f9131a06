/* ---- Tuning at run time: timing the variants that a call could take, and remembering the fastest. */

enum { MAX_REMEMBERED = 256, TIMING_ROUNDS = 5, MAX_LAUNCHES_IN_ROUND = 32, MAX_TIMED = 128 };

/* What was chosen for some sizes on one device. `place` is the device's ordinal, doubled, plus 1 if aligned. */
typedef struct {
  int place;
  int64_t sizes[SIZE_COUNT + 1];
  Choice choice;
} Remembered;

/* Under the lock, though `remembered_count` may be read without it. Once the table is full the oldest entry goes. */
static Remembered remembered[MAX_REMEMBERED];
static int remembered_count, next_to_forget;

OPTIONAL int preferred(const Call *call, int bit, int holds) {
  return call->choice.overruled >> bit & 1 ? (int)(call->choice.values >> bit & 1) : holds;
}

static int place_of(const Call *call) {
  int aligned = 1;
  for (int i = 0; i < call->program->argument_count; i++) {
    const Argument *argument = &call->program->arguments[i];
    if (argument->passing != PASS_SCALAR && argument->passing != PASS_SIZE)
      aligned &= is_aligned(pointer_to(call, argument), 16);
  }
  return 2 * call->device + aligned;
}

static Remembered *find_remembered(const Call *call, int place) {
  for (int i = 0; i < remembered_count; i++)
    if (remembered[i].place == place && !memcmp(remembered[i].sizes, call->sizes, SIZE_COUNT * sizeof(int64_t)))
      return &remembered[i];
  return NULL;
}

static void remember(const Call *call) {
  int place = place_of(call);
  pthread_mutex_lock(&lock);
  Remembered *entry = find_remembered(call, place);
  if (!entry) {
    entry = &remembered[next_to_forget];
    next_to_forget = (next_to_forget + 1) % MAX_REMEMBERED;
    if (remembered_count < MAX_REMEMBERED) __atomic_store_n(&remembered_count, remembered_count + 1, __ATOMIC_RELAXED);
  }
  entry->place = place;
  memcpy(entry->sizes, call->sizes, SIZE_COUNT * sizeof(int64_t));
  entry->choice = call->choice;
  pthread_mutex_unlock(&lock);
}

OPTIONAL texpr_status stub_launch(Call *call, const int64_t *shapes, void *const *in, void *const *out, void *workspace,
                                  void *stream) {
  TRY(prepare_call(call, shapes, in, out, workspace, stream));
  if (__atomic_load_n(&remembered_count, __ATOMIC_RELAXED)) {
    int place = place_of(call);
    pthread_mutex_lock(&lock);
    const Remembered *entry = find_remembered(call, place);
    if (entry) call->choice = entry->choice;
    pthread_mutex_unlock(&lock);
  }
  return call->image->run(call);
}

typedef struct {
  TIMING_FUNCTIONS(AS_FIELD)
  Event start, end;
  uint64_t timed[MAX_TIMED]; /* The hashes of the ways that have been timed. */
  int timed_count;
} Timer;

#define TIME(function, arguments) TRY(check_driver(call, #function, timer->function arguments))

static texpr_status open_timer(const Call *call, Timer *timer) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), *symbol;
  const char *program = call->program->name;
  /* Before CUDA 12.8 the elapsed time had only its first version, which is called alike. */
#define LOOK_UP_TIMING(name, parameters)                                                             \
  symbol = library ? dlsym(library, #name) : NULL;                                                   \
  if (library && !symbol && strstr(#name, "Elapsed")) symbol = dlsym(library, "cuEventElapsedTime"); \
  if (!symbol) return fail(TEXPR_NO_DRIVER, program, "the CUDA driver has no " #name);              \
  memcpy(&timer->name, &symbol, sizeof symbol);
  TIMING_FUNCTIONS(LOOK_UP_TIMING)
  Event event;
  TIME(cuEventCreate, (&event, 0));
  timer->start = event;
  TIME(cuEventCreate, (&event, 0));
  timer->end = event;
  return TEXPR_OK;
}

static texpr_status time_round(Call *call, const Timer *timer, int launches, float *each_ms) {
  TIME(cuEventRecord, (timer->start, call->stream));
  for (int i = 0; i < launches; i++) {
    call->has_launched = 0; /* As in `launch`, the first kernel does not overlap what came before. */
    TRY(call->image->run(call));
  }
  TIME(cuEventRecord, (timer->end, call->stream));
  TIME(cuEventSynchronize, (timer->end));
  TIME(cuEventElapsedTime_v2, (each_ms, timer->start, timer->end));
  *each_ms /= (float)launches;
  return TEXPR_OK;
}

/* The least time of the call's choice; negative if it launches what an earlier one did, or cannot be launched. */
static texpr_status time_choice(Call *call, Timer *timer, float *least_ms) {
  uint64_t hash = 0;
  float each_ms;
  call->rehearsal = &hash;
  texpr_status status = call->image->run(call);
  call->rehearsal = NULL;
  *least_ms = -1;
  if (status != TEXPR_OK) return timer->timed_count && status == TEXPR_INVALID_ARGUMENT ? TEXPR_OK : status;
  for (int i = 0; i < timer->timed_count; i++)
    if (timer->timed[i] == hash) return TEXPR_OK;
  if (timer->timed_count < MAX_TIMED) timer->timed[timer->timed_count++] = hash;
  TRY(time_round(call, timer, 1, &each_ms)); /* A first launch also loads the kernel. */
  for (int round = 0; round < TIMING_ROUNDS; round++) {
    int launches = each_ms * (float)MAX_LAUNCHES_IN_ROUND < 1 ? MAX_LAUNCHES_IN_ROUND : 1 + (int)(1 / each_ms);
    TRY(time_round(call, timer, launches, &each_ms));
    if (!round || each_ms < *least_ms) *least_ms = each_ms;
  }
  return TEXPR_OK;
}

/* One chain at a time: each of its preferences alone holds, then none. A choice must gain 2% to be kept. */
static texpr_status search(Call *call, Timer *timer) {
  float best_ms, ms;
  TRY(open_timer(call, timer));
  TRY(time_choice(call, timer, &best_ms));
  Choice best = call->choice;
  for (const uint64_t *chain = call->image->chains; *chain; chain++) {
    for (int bit = 0; bit <= 64; bit++) {
      uint64_t holding = bit < 64 ? *chain & UINT64_C(1) << bit : 0;
      if (bit < 64 && !holding) continue;
      call->choice.overruled = best.overruled | *chain;
      call->choice.values = (best.values & ~*chain) | holding;
      TRY(time_choice(call, timer, &ms));
      if (ms >= 0 && ms < 0.98f * best_ms) best = call->choice, best_ms = ms;
    }
  }
  call->choice = best;
  remember(call);
  return TEXPR_OK;
}

OPTIONAL texpr_status stub_tune(Call *call, const int64_t *shapes, void *const *in, void *const *out, void *workspace,
                              void *stream) {
  Timer timer;
  TRY(prepare_call(call, shapes, in, out, workspace, stream));
  TRY(check_not_capturing(call, call->stream));
  if (!call->image->chains[0]) return TEXPR_OK;
  memset(&timer, 0, sizeof timer);
  texpr_status status = search(call, &timer);
  if (timer.start) timer.cuEventDestroy_v2(timer.start);
  if (timer.end) timer.cuEventDestroy_v2(timer.end);
  return status;
}
