#include "walk.h"

enum { kShortRow = 8 };

static void insert_by_step(Walk* walk, const Axis* axis) {
  const int last = walk->tensor_count - 1;
  int place = walk->axis_count++;
  for (; place > 0 && walk->axes[place - 1].steps[last] > axis->steps[last]; --place) {
    walk->axes[place] = walk->axes[place - 1];
  }
  walk->axes[place] = *axis;
}

static bool continues(const Axis* inner, const Axis* outer) {
  for (int t = 0; t < kMaxTensors; ++t) {
    if (outer->steps[t] != inner->steps[t] * inner->size) return false;
  }
  return true;
}

/* Contiguous tensors become one long row. */
static void lengthen_rows(Walk* walk) {
  Axis* axes = walk->axes;
  int kept = 1;
  for (int a = 1; a < walk->axis_count; ++a) {
    if (continues(&axes[kept - 1], &axes[a])) {
      axes[kept - 1].size *= axes[a].size;
    } else {
      axes[kept++] = axes[a];
    }
  }
  walk->axis_count = kept;
  if (kept > 1 && axes[0].size < least(kShortRow, axes[1].size)) {
    const Axis shorter = axes[0];
    axes[0] = axes[1];
    axes[1] = shorter;
  }
}

void start_walk_in_table(Walk* walk, int count, const DipuTensor* const* tensors, int64_t dim) {
  const DipuTensor* shape = tensors[count - 1];
  walk->count = 0;
  walk->tensor_count = count;
  walk->axis_count = 0;
  walk->axes[0] = (Axis){.size = 1};
  for (int32_t d = shape->rank - 1; d >= 0; --d) {
    if (shape->sizes[d] == 1) continue;
    Axis axis = {.size = shape->sizes[d]};
    for (int t = 0; t < count; ++t) {
      const bool stays = tensors[t]->rank == 0 || (t == 0 && d == dim);
      axis.steps[t] = stays ? 0 : tensors[t]->strides[d] * item_bytes(tensors[t]->dtype);
    }
    insert_by_step(walk, &axis);
  }
  lengthen_rows(walk);
  for (int t = 0; t < count; ++t) {
    walk->rows[t] = row_of(tensors[t], 0, 0);
    walk->rows[t].step = walk->axes[0].steps[t];
  }
}

void start_walk(Walk* walk, int count, const DipuTensor* const* tensors) {
  start_walk_in_table(walk, count, tensors, -1);
}

bool next_rows(Walk* walk) {
  for (int a = 0; a < walk->axis_count; ++a) {
    Axis* axis = &walk->axes[a];
    const int64_t ahead = a == 0 ? walk->count : 1;
    const bool is_at_end = axis->place + ahead == axis->size;
    const int64_t move = is_at_end ? -axis->place : ahead;
    axis->place += move;
    for (int t = 0; t < walk->tensor_count; ++t) walk->rows[t].start += move * axis->steps[t];
    if (!is_at_end) {
      walk->count = least(kBlock, walk->axes[0].size - walk->axes[0].place);
      return true;
    }
  }
  return false;
}
