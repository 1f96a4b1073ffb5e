// What a library that launches kernels needs beyond the binding's own calls. No PTX is run: a module is searched for its
// entries, and the one kernel that the stand-in knows, saxpy(x, y, a, n), is done in C once its launch has been checked.

typedef struct { Object object; bool saxpy; } Module;

API(cuCtxCreate_v2, ALIVE, (word *out, unsigned flags, int device), (out, flags, device)) {
  if (!primary_of(device)) return INVALID_DEVICE;
  standin_open_body(out, device - FIRST_DEVICE, false);
  return cuCtxPushCurrent_v2_body(*out);
}

API(cuCtxDestroy_v2, INIT, (word handle), (handle)) {
  Context *c = find_context(handle);
  if (c && c->primary) return violation(INVALID_CONTEXT, "a primary context is released, not destroyed");
  if (c && c == current()) context_depth--;
  return standin_close_body(handle);
}

API(cuCtxSetCurrent, INIT, (word handle), (handle)) {
  if (context_depth) context_depth--;
  return handle ? cuCtxPushCurrent_v2_body(handle) : SUCCESS;
}

API(cuMemGetAddressRange_v2, WORK, (word *base, word *size, word address), (base, size, address)) {
  Region *r = find_region(address, 1);
  if (!r || r->origin != DEVICE_MEMORY) return NOT_FOUND;
  return *base = r->base, *size = r->size, SUCCESS;
}

API(cuModuleLoadData, WORK, (word *out, const char *image), (out, image)) {
  if (!strstr(image, ".version ") || !strstr(image, ".address_size 64")) return violation(INVALID_PTX, "not 64-bit PTX");
  Module *m = new_object(MODULE, sizeof *m, current());
  m->saxpy = strstr(image, ".entry saxpy(.param .u64 x, .param .u64 y, .param .f32 a, .param .u64 n)");
  return *out = m->object.handle, SUCCESS;
}

// find_module counts a violation when it returns NULL. A function's handle is its module's.
static Module *find_module(word handle) {
  Module *m = find_object(handle, MODULE);
  if (m && m->object.context == current()) return m;
  violation(0, "not a module or function of this context");
  return NULL;
}

API(cuModuleGetFunction, WORK, (word *out, word module, const char *name), (out, module, name)) {
  Module *m = find_module(module);
  if (!m) return INVALID_HANDLE;
  return m->saxpy && !strcmp(name, "saxpy") ? (*out = module, SUCCESS) : NOT_FOUND;
}

API(cuModuleUnload, WORK, (word module), (module)) {
  Module *m = find_module(module);
  return m ? (destroy(&m->object), SUCCESS) : INVALID_HANDLE;
}

API(cuLaunchKernel, WORK,
    (word function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, word stream, void **params, void **extra),
    (function, gx, gy, gz, bx, by, bz, shared, stream, params, extra)) {
  Stream *s = find_module(function) ? find_stream(stream) : NULL;
  if (!s) return INVALID_HANDLE;
  if (!params || extra || shared) return violation(INVALID_VALUE, "saxpy takes plain parameters and no shared memory");
  word x = *(word *)params[0], y = *(word *)params[1], n = *(word *)params[3];
  if (!gx || !bx || bx > 1024 || gy != 1 || gz != 1 || by != 1 || bz != 1 || (word)gx * bx < n)
    return violation(INVALID_VALUE, "the grid is not a row of at least one thread for each element");
  if ((x | y) % sizeof(float)) return violation(INVALID_VALUE, "a misaligned address");
  Task t;
  int code = plan(&t, (Claim){DEVICE, y}, (Claim){DEVICE, x}, (Extent){n * sizeof(float), 1, 1});
  t.saxpy = true, t.scale = *(float *)params[2];
  return code ? code : submit(s, t);
}
