// What tests use to steer the stand-in, and to play another library.

API(standin_counter, 0, (int which, int64_t *out), (which, out)) { return *out = counters[which], SUCCESS; }
API(standin_switch, 0, (int which, int on), (which, on)) { return switches[which] = on, SUCCESS; }
API(standin_capture_mode, 0, (int *out), (out)) { return *out = capture_mode, SUCCESS; }

API(standin_fail, 0, (int class, int64_t nth, int persistent), (class, nth, persistent)) {
  faults[class].left = nth > 0 ? nth : 0;
  faults[class].persistent = persistent;
  return SUCCESS;
}

API(standin_lose, 0, (void), ()) {
  lose(switches[LOSS_CODE]);
  return SUCCESS;
}

API(standin_recover, 0, (void), ()) {
  lost = false;
  memset(faults, 0, sizeof faults);
  memset(switches, 0, sizeof switches);
  return SUCCESS;
}

// A destroyed stream is found too, so that a hold can outlast it. The legacy stream is that of device 0.
static Stream *any_stream(word handle) {
  Stream *s = handle < 2 ? primaries[0]->legacy : newest_stream;
  while (handle >= 2 && s && s->object.handle != handle) s = s->older;
  if (!s) violation(0, "not a stream");
  return s;
}

API(standin_hold, INIT, (word stream, int change), (stream, change)) {
  Stream *s = any_stream(stream);
  if (!s) return INVALID_HANDLE;
  s->holds += change;
  pthread_cond_broadcast(&changed);
  return SUCCESS;
}

API(standin_finish, ALIVE, (word stream), (stream)) {
  Stream *s = any_stream(stream);
  return s ? await(end_of(s)) : INVALID_HANDLE;
}

API(standin_capture, INIT, (word stream, int on), (stream, on)) {
  Stream *s = find_object(stream, STREAM);
  if (s) set_capturing(s, on);
  return s || !on ? SUCCESS : violation(INVALID_HANDLE, "not a stream");
}

API(standin_access, INIT, (word address, void *bytes, word size, int write), (address, bytes, size, write)) {
  Region *r = find_region(address, 1);
  if (!r || r->origin != DEVICE_MEMORY || size > r->base + r->size - address || !accessible(r, address - r->base, size))
    return INVALID_VALUE;
  unsigned char *memory = touch(r, address - r->base, size);
  memcpy(write ? memory : bytes, write ? bytes : memory, size);
  return SUCCESS;
}

API(standin_open, ALIVE, (word *out, int ordinal, int primary), (out, ordinal, primary)) {
  if (ordinal < 0 || ordinal >= devices) return INVALID_DEVICE;
  if (primary) return cuDevicePrimaryCtxRetain_body(out, FIRST_DEVICE + ordinal);
  Context *c = new_context(ordinal);
  c->retains = 1;
  return *out = c->object.handle, SUCCESS;
}

API(standin_close, INIT, (word handle), (handle)) {
  Context *c = find_context(handle);
  if (!c) return violation(INVALID_CONTEXT, "not a live context");
  if (c->primary) return cuDevicePrimaryCtxRelease_v2_body(FIRST_DEVICE + c->device);
  c->retains = 0;
  if (end_context(c) && !lost) violation(0, "memory, streams or events outlived their context");
  return SUCCESS;
}
