/* Visits the elements of a few tensors together, whatever their strides:
 *
 *   Walk walk;
 *   start_walk(&walk, 2, (const DipuTensor*[]){x, out});
 *   while (next_rows(&walk)) convert(walk.rows[0], walk.count, walk.rows[1]);
 */
#ifndef WALK_H_
#define WALK_H_

#include "rows.h"

/* Dimensions of size 1 are dropped, and no tensor has more of the others. */
enum { kMaxTensors = 4, kMaxAxes = 64 };

typedef struct Axis {
  int64_t size;
  int64_t place;
  int64_t steps[kMaxTensors]; /* Bytes. */
} Axis;

typedef struct Walk {
  Row rows[kMaxTensors]; /* The present elements of each tensor. */
  int64_t count;         /* How many those are: up to kBlock. */

  int tensor_count;
  int axis_count;
  Axis axes[kMaxAxes]; /* The rows lie along the first. */
} Walk;

/* The last tensor gives the sizes, and the order of the visit. One of rank 0 is repeated. */
void start_walk(Walk* walk, int count, const DipuTensor* const* tensors);
/* The same, but the first tensor stays at index 0 of the dimension `dim`. */
void start_walk_in_table(Walk* walk, int count, const DipuTensor* const* tensors, int64_t dim);
/* Fills in `rows` and `count`, or gives false after the last. */
bool next_rows(Walk* walk);

#endif /* WALK_H_ */
