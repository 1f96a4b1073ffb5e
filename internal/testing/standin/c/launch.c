// What another library that launches kernels needs beyond the binding's own calls.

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
