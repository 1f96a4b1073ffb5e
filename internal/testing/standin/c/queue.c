// Streams and events.

typedef struct { struct Stream *stream; word count; } Mark;
typedef struct { Region *region; word offset, pitch, plane, span; } Place;
typedef struct { word width, height, depth; } Extent;

// A launch of one of tensormem's kernels.
typedef struct { word module; Context *context; int kernel; unsigned blocks; Place table, flag; word args[]; } Launch;

static bool run_launch(const Launch *l);
static void end_module(Object *o);

// A task waits for its mark. Then it runs its launch if it has one, copies if it has a source, or fills its destination.
typedef struct Task {
  Mark after;
  Place dst, src;
  Extent extent;
  unsigned char value;
  bool saxpy; // adds scale times the source instead of copying it
  float scale;
  Launch *launch;
  struct Task *next;
} Task;

// A stream is never freed, because marks outlive it.
typedef struct Stream {
  Object object;
  Task *first, *last;
  word queued, finished;
  int holds;
  bool capturing;
  struct Stream *older;
} Stream;

typedef struct { Object object; Mark mark; bool asked, sleeps; } Event;

static Stream *newest_stream;

static Stream *new_stream(Context *c) {
  Stream *s = new_object(STREAM, sizeof *s, c);
  s->older = newest_stream;
  return newest_stream = s;
}

// find_stream counts a violation when it returns NULL.
static Stream *find_stream(word handle) {
  Context *c = current();
  if (handle < 2) return c->legacy;
  Stream *s = find_object(handle, STREAM);
  if (s && s->object.context == c && !s->capturing) return s;
  violation(0, !s ? "not a stream" : s->capturing ? "the stream is capturing" : "the stream is of another context");
  return NULL;
}

static Event *find_event(word handle) {
  Event *e = find_object(handle, EVENT);
  if (!e) violation(0, "not an event");
  return e;
}

static void use_place(const Place *p, int change) {
  Region *r = p->region;
  if (!r) return;
  r->users += change;
  for (word i = p->offset / PAGE; r->pages && i * PAGE < p->offset + p->span; i++) r->pages[i].users += change;
}

static void use(const Task *t, int change) {
  use_place(&t->dst, change);
  use_place(&t->src, change);
  if (t->launch) use_place(&t->launch->table, change), use_place(&t->launch->flag, change);
}

static int submit(Stream *s, Task task) {
  Task *t = must(malloc(sizeof task));
  *t = task;
  if (s->first) s->last->next = t;
  else s->first = t;
  s->last = t;
  s->queued++;
  use(t, 1);
  return SUCCESS;
}

static void retire(Stream *s) {
  Task *t = s->first;
  s->first = t->next;
  s->finished++;
  use(t, -1);
  free(t->launch);
  free(t);
}

// drop discards the queued work of one context, or of all.
static void drop(Context *c) {
  for (Stream *s = newest_stream; s; s = s->older)
    while (s->first && (!c || s->object.context == c)) retire(s);
  pthread_cond_broadcast(&changed);
}

// lose makes a code sticky, and returns it.
static int lose(int code) {
  lost = true;
  losses++;
  drop(NULL);
  return switches[LOSS_CODE] = code;
}

static void perform(const Task *t) {
  if (!t->dst.region) return;
  unsigned char *dst = touch(t->dst.region, t->dst.offset, t->dst.span);
  unsigned char *src = t->src.region ? touch(t->src.region, t->src.offset, t->src.span) : NULL;
  if (t->saxpy) {
    for (word i = 0; i < t->extent.width / sizeof(float); i++) ((float *)dst)[i] += t->scale * ((float *)src)[i];
    return;
  }
  for (word z = 0; z < t->extent.depth; z++) {
    for (word y = 0; y < t->extent.height; y++) {
      unsigned char *row = dst + z * t->dst.plane + y * t->dst.pitch;
      if (src) memcpy(row, src + z * t->src.plane + y * t->src.pitch, t->extent.width);
      else memset(row, t->value, t->extent.width);
    }
  }
}

static bool reached(Mark m) { return !m.stream || m.stream->finished >= m.count; }

// advance runs no more than it takes to reach m, and reports whether it got there. A kernel that faults loses the device.
static bool advance(Mark m) {
  while (!reached(m)) {
    if (m.stream->holds || !advance(m.stream->first->after)) return false;
    const Task *t = m.stream->first;
    if (!t->launch) perform(t);
    else if (!run_launch(t->launch)) return lose(ILLEGAL_ADDRESS), false;
    retire(m.stream);
  }
  return true;
}

static int await(Mark m) {
  word before = losses;
  while (losses == before && !advance(m) && losses == before) pthread_cond_wait(&changed, &lock);
  return losses == before ? SUCCESS : switches[LOSS_CODE] ? switches[LOSS_CODE] : ILLEGAL_ADDRESS;
}

static Mark end_of(Stream *s) { return (Mark){s, s->queued}; }

static void set_capturing(Stream *s, bool on) {
  capturing += on - s->capturing;
  s->capturing = on;
}

static void destroy(Object *o) {
  forget_object(o);
  if (o->type == STREAM || o->type == EVENT) counters[o->type == STREAM ? STREAMS : EVENTS]--;
  if (o->type == MODULE) end_module(o);
  if (o->type == STREAM) set_capturing((Stream *)o, false);
  else free(o);
}

API(cuStreamCreate, WORK | FAILS(STREAM_CREATE), (word *out, unsigned flags), (out, flags)) {
  if (flags != 1) return violation(INVALID_VALUE, "the stream would wait for the legacy stream");
  *out = new_stream(current())->object.handle;
  counters[STREAMS]++;
  return SUCCESS;
}

API(cuStreamDestroy_v2, WORK, (word handle), (handle)) {
  Stream *s = find_object(handle, STREAM);
  if (!s) return violation(INVALID_HANDLE, "not a stream");
  destroy(&s->object);
  return SUCCESS;
}

API(cuStreamGetCtx, WORK, (word handle, word *out), (handle, out)) {
  Stream *s = handle < 2 ? current()->legacy : find_object(handle, STREAM);
  if (!s) return violation(INVALID_HANDLE, "not a stream");
  *out = s->object.context->object.handle;
  return SUCCESS;
}

API(cuStreamIsCapturing, WORK, (word handle, int *out), (handle, out)) {
  Stream *s = handle < 2 ? current()->legacy : find_object(handle, STREAM);
  if (!s) return violation(INVALID_HANDLE, "not a stream");
  *out = s->capturing;
  return SUCCESS;
}

API(cuStreamSynchronize, WORK | NO_CAPTURE, (word handle), (handle)) {
  Stream *s = find_stream(handle);
  return s ? await(end_of(s)) : INVALID_HANDLE;
}

API(cuStreamWaitEvent, WORK | FAILS(EVENT_CALL), (word stream, word event, unsigned flags), (stream, event, flags)) {
  if (flags) return violation(INVALID_VALUE, "unknown flags");
  Stream *s = find_stream(stream);
  Event *e = s ? find_event(event) : NULL;
  return e ? submit(s, (Task){.after = e->mark}) : INVALID_HANDLE;
}

API(cuEventCreate, WORK | FAILS(EVENT_CALL), (word *out, unsigned flags), (out, flags)) {
  if (flags > 3) return violation(INVALID_VALUE, "unknown flags");
  Event *e = new_object(EVENT, sizeof *e, current());
  e->sleeps = flags & 1;
  *out = e->object.handle;
  counters[EVENTS]++;
  return SUCCESS;
}

API(cuEventDestroy_v2, WORK, (word handle), (handle)) {
  Event *e = find_event(handle);
  if (!e) return INVALID_HANDLE;
  destroy(&e->object);
  return SUCCESS;
}

API(cuEventRecord, WORK | FAILS(EVENT_CALL), (word event, word stream), (event, stream)) {
  Stream *s = find_stream(stream);
  Event *e = s ? find_event(event) : NULL;
  if (!e) return INVALID_HANDLE;
  if (e->object.context != s->object.context) return violation(INVALID_HANDLE, "the event is of another context");
  e->mark = end_of(s);
  e->asked = false;
  return SUCCESS;
}

API(cuEventQuery, WORK | NO_CAPTURE | FAILS(EVENT_CALL), (word handle), (handle)) {
  Event *e = find_event(handle);
  if (!e) return INVALID_HANDLE;
  bool done = e->asked ? advance(e->mark) : reached(e->mark);
  e->asked = true;
  return lost ? ILLEGAL_ADDRESS : done ? SUCCESS : NOT_READY;
}

API(cuEventSynchronize, WORK | NO_CAPTURE | FAILS(EVENT_CALL), (word handle), (handle)) {
  Event *e = find_event(handle);
  if (!e) return INVALID_HANDLE;
  return e->sleeps ? await(e->mark) : violation(INVALID_VALUE, "without blocking sync, the wait would spin");
}
