/* Random bits, by Philox 4x32-10 (Salmon and others, 2011). Each four words depend only on their
 * place, so a chip can make them all at once. */
#include "kernels.h"
#include "rows.h"

static void scramble(uint32_t words[4], uint64_t seed) {
  uint32_t keys[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = (uint64_t)words[0] * 0xD2511F53U;
    const uint64_t second = (uint64_t)words[2] * 0xCD9E8D57U;
    words[0] = (uint32_t)(second >> 32) ^ words[1] ^ keys[0];
    words[1] = (uint32_t)second;
    words[2] = (uint32_t)(first >> 32) ^ words[3] ^ keys[1];
    words[3] = (uint32_t)first;
    keys[0] += 0x9E3779B9U;
    keys[1] += 0xBB67AE85U;
  }
}

DipuStatus run_random_bits(const DipuCall* call, DipuError* error) {
  const DipuTensor* out = call->arguments[1].tensor;
  uint64_t seed = 0;
  uint64_t offset = 0;
  const DipuStatus status = call->random(call, &seed, &offset, error);
  if (status != DIPU_OK) return status;
  /* Driver: any generator will do. The next call's offset may be only 4 greater, however long this
   * one is, so the offset must choose a sequence and not a place in one. */
  const Row row = row_of(out, 0, out->strides[0]);
  for (int64_t i = 0; i < out->sizes[0]; i += 4) {
    uint32_t words[4] = {(uint32_t)offset, (uint32_t)(offset >> 32), (uint32_t)i,
                         (uint32_t)(i >> 32)};
    scramble(words, seed);
    for (int64_t k = 0; k < least(4, out->sizes[0] - i); ++k) {
      *(uint32_t*)element(row, i + k) = words[k];
    }
  }
  return DIPU_OK;
}
