#include "rows.h"

#include <math.h>

typedef union Float {
  float value;
  uint32_t bits;
} Float;

static float from_bfloat16(uint16_t bits) { return (Float){.bits = (uint32_t)bits << 16}.value; }

static uint16_t to_bfloat16(float value) {
  const uint32_t bits = (Float){value}.bits;
  if (isnan(value)) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16); /* A half goes to the even side. */
}

static float from_float16(uint16_t bits) {
  const uint32_t size = bits & 0x7fffU;
  const uint32_t rebias = size >= 0x7c00 ? 224 : 112; /* Infinities and NaN stay at the top. */
  Float result = {.bits = (size << 13) + (rebias << 23)};
  if (size < 0x400) result.value = (float)size * 0x1p-24F;
  result.bits |= (bits & 0x8000U) << 16;
  return result.value;
}

static uint16_t to_float16(float value) {
  const uint32_t sign = (Float){value}.bits >> 16 & 0x8000;
  const Float size = {fabsf(value)};
  if (isnan(value)) return (uint16_t)(sign | 0x7e00);
  if (size.value >= 65520) return (uint16_t)(sign | 0x7c00);
  if (size.value < 0x1p-14F) return (uint16_t)(sign | (uint32_t)rintf(size.value * 0x1p24F));
  return (uint16_t)(sign | (size.bits - (112U << 23) + 0xfff + (size.bits >> 13 & 1)) >> 13);
}

#define AT(type) (*(type*)element(row, i))
#define FOR_EACH(action)                        \
  for (int64_t i = 0; i < count; ++i) (action); \
  return

void load(Row row, int64_t count, Value* values) {
  if (row.dtype == DIPU_FLOAT32 && row.step == sizeof(float)) { /* A compiler vectorises this. */
    FOR_EACH(values[i].real = ((const float*)row.start)[i]);
  }
  switch (row.dtype) {
    case DIPU_FLOAT16:
      FOR_EACH(values[i].real = from_float16(AT(uint16_t)));
    case DIPU_BFLOAT16:
      FOR_EACH(values[i].real = from_bfloat16(AT(uint16_t)));
    case DIPU_FLOAT32:
      FOR_EACH(values[i].real = AT(float));
    case DIPU_FLOAT64:
      FOR_EACH(values[i].real = AT(double));
    case DIPU_BOOL:
      FOR_EACH(values[i].integer = AT(uint8_t) != 0);
    case DIPU_UINT8:
      FOR_EACH(values[i].integer = AT(uint8_t));
    case DIPU_INT8:
      FOR_EACH(values[i].integer = (int64_t)AT(int8_t));
    case DIPU_INT16:
      FOR_EACH(values[i].integer = AT(int16_t));
    case DIPU_INT32:
      FOR_EACH(values[i].integer = AT(int32_t));
    default:
      FOR_EACH(values[i].integer = AT(int64_t));
  }
}

void store(Row row, int64_t count, const Value* values) {
  if (row.dtype == DIPU_FLOAT32 && row.step == sizeof(float)) {
    FOR_EACH(((float*)row.start)[i] = (float)values[i].real);
  }
  switch (row.dtype) {
    case DIPU_FLOAT16:
      FOR_EACH(AT(uint16_t) = to_float16((float)values[i].real));
    case DIPU_BFLOAT16:
      FOR_EACH(AT(uint16_t) = to_bfloat16((float)values[i].real));
    case DIPU_FLOAT32:
      FOR_EACH(AT(float) = (float)values[i].real);
    case DIPU_FLOAT64:
      FOR_EACH(AT(double) = values[i].real);
    case DIPU_BOOL:
      FOR_EACH(AT(uint8_t) = values[i].bits != 0);
    case DIPU_UINT8:
    case DIPU_INT8:
      FOR_EACH(AT(uint8_t) = (uint8_t)values[i].bits);
    case DIPU_INT16:
      FOR_EACH(AT(uint16_t) = (uint16_t)values[i].bits);
    case DIPU_INT32:
      FOR_EACH(AT(uint32_t) = (uint32_t)values[i].bits);
    default:
      FOR_EACH(AT(uint64_t) = values[i].bits);
  }
}

/* C leaves the cast of NaN and of too great a value undefined. */
static int64_t truncated(double real) { return fabs(real) < 0x1p63 ? (int64_t)real : INT64_MIN; }

void convert(Row from, int64_t count, Row to) {
  if (from.dtype == to.dtype) {
    const int64_t bytes = item_bytes(to.dtype);
    if (from.step == bytes && to.step == bytes) {
      memmove(to.start, from.start, (size_t)(count * bytes));
      return;
    }
    FOR_EACH(move_element(element(to, i), element(from, i), bytes));
  }
  Value values[kBlock];
  load(from, count, values);
  if (is_floating(from.dtype) && !is_floating(to.dtype)) {
    for (Value* each = values; each < values + count; ++each) {
      each->integer = to.dtype == DIPU_BOOL ? each->real != 0 : truncated(each->real);
    }
  } else if (!is_floating(from.dtype) && is_floating(to.dtype)) {
    for (Value* each = values; each < values + count; ++each) {
      /* By way of double, a long integer would be rounded twice. */
      each->real = to.dtype == DIPU_FLOAT64 ? (double)each->integer : (float)each->integer;
    }
  }
  store(to, count, values);
}

DipuTensor operand_as(const DipuTensor* tensor, int32_t dtype, Holder* holder) {
  if (!(tensor->flags & DIPU_TENSOR_ON_HOST)) return *tensor;
  const DipuTensor number = {.storage = holder, .dtype = dtype};
  convert(row_of(tensor, 0, 0), 1, row_of(&number, 0, 0));
  return number;
}
