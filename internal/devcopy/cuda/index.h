// From the number of an item to the addresses of its first element.

typedef struct {
  u64 dst, src;
  u32 channel; // the table entry that has its scale and offset
  u32 group;   // its index along the group axis
} Position;

DEVICE u64 table_entry(const Args *a, u32 i) { return a->table ? join(load(a->table + 8ull * i, 8)) : a->entries[i]; }

// take_index divides *rest, which is below 2^31, by the length of an axis and returns the remainder.
DEVICE u32 take_index(u32 *rest, const Axis *axis) {
  u32 n = *rest;
  *rest = (__umulhi(n, axis->multiplier) + n) >> axis->shift;
  return n - *rest * axis->len;
}

DEVICE void move_along(Position *p, const Axis *axis, u32 steps) {
  p->dst += (u64)steps * axis->dst;
  p->src += (u64)steps * axis->src;
  p->channel += steps * axis->channel;
}

DEVICE Position locate(const Args *a, u32 item) {
  Position p = {a->dst, a->src, a->first_channel, 0};
  u32 pick = 0;
  UNROLL for (u32 k = 0; k < INNER_AXES; k++) {
    if (k == a->inner_rank) break;
    u32 i = take_index(&item, &a->inner[k]);
    move_along(&p, &a->inner[k], i);
    if (k == a->pick_axis) pick = i;
    if (k == a->group_axis) p.group = i;
  }
  move_along(&p, &a->outer, item);
  if (a->inner_rank == a->pick_axis) pick = item;
  if (a->inner_rank == a->group_axis) p.group = item;
  if (a->flags & PICK_DST) p.dst += table_entry(a, a->dst_list + pick);
  if (a->flags & PICK_SRC) p.src += table_entry(a, a->src_list + pick);
  return p;
}
