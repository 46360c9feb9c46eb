/* Products of matrices, in tiles that fit the CPU's cache. */
#include "kernels.h"
#include "rows.h"

enum { kTile = 48, kLanes = 8 };

typedef struct Tile {
  int64_t height;
  int64_t width;
  Value values[kTile][kTile];
} Tile;

static Row row_at(const DipuTensor* matrices, int64_t batch, int64_t row, int64_t column) {
  const int64_t* strides = matrices->strides;
  return row_of(matrices, batch * strides[0] + row * strides[1] + column * strides[2], strides[2]);
}

/* Pads each row with zeros, to whole groups of lanes. */
static void load_tile(const DipuTensor* matrices, int64_t batch, int64_t top, int64_t left,
                      Tile* tile) {
  tile->height = least(kTile, matrices->sizes[1] - top);
  tile->width = least(kTile, matrices->sizes[2] - left);
  for (int64_t i = 0; i < tile->height; ++i) {
    load(row_at(matrices, batch, top + i, left), tile->width, tile->values[i]);
    for (int64_t j = tile->width; j % kLanes != 0; ++j) tile->values[i][j].bits = 0;
  }
}

static void add_product_of_reals(const Tile* x, const Tile* y, Tile* sums) {
  for (int64_t i = 0; i < x->height; ++i) {
    for (int64_t j = 0; j < y->width; j += kLanes) {
      double lanes[kLanes] = {0}; /* Once unrolled, they stay in vector registers. */
      for (int64_t k = 0; k < x->width; ++k) {
#pragma GCC unroll 8
        for (int n = 0; n < kLanes; ++n)
          lanes[n] += x->values[i][k].real * y->values[k][j + n].real;
      }
      for (int n = 0; n < kLanes; ++n) sums->values[i][j + n].real += lanes[n];
    }
  }
}

static void add_product_of_integers(const Tile* x, const Tile* y, Tile* sums) {
  for (int64_t i = 0; i < x->height; ++i) {
    for (int64_t k = 0; k < x->width; ++k) {
      for (int64_t j = 0; j < y->width; ++j) {
        sums->values[i][j].bits += x->values[i][k].bits * y->values[k][j].bits;
      }
    }
  }
}

static void multiply_tile(const DipuTensor* x, const DipuTensor* y, const DipuTensor* out,
                          int64_t batch, int64_t top, int64_t left) {
  Tile xs;
  Tile ys;
  Tile sums;
  sums.height = least(kTile, out->sizes[1] - top);
  sums.width = least(kTile, out->sizes[2] - left);
  memset(sums.values, 0, (size_t)sums.height * sizeof(sums.values[0]));
  for (int64_t depth = 0; depth < x->sizes[2]; depth += kTile) {
    load_tile(x, batch, top, depth, &xs);
    load_tile(y, batch, depth, left, &ys);
    (is_floating(x->dtype) ? add_product_of_reals : add_product_of_integers)(&xs, &ys, &sums);
  }
  for (int64_t i = 0; i < sums.height; ++i) {
    store(row_at(out, batch, top + i, left), sums.width, sums.values[i]);
  }
}

DipuStatus run_matmul(const DipuCall* call, DipuError* error) {
  (void)error;
  const DipuTensor* x = call->arguments[0].tensor;
  const DipuTensor* y = call->arguments[1].tensor;
  const DipuTensor* out = call->arguments[2].tensor;
  /* Driver: the library's batched product. `call->allows_tf32` says if float32 may lose bits. */
  for (int64_t batch = 0; batch < out->sizes[0]; ++batch) {
    for (int64_t top = 0; top < out->sizes[1]; top += kTile) {
      for (int64_t left = 0; left < out->sizes[2]; left += kTile) {
        multiply_tile(x, y, out, batch, top, left);
      }
    }
  }
  return DIPU_OK;
}
