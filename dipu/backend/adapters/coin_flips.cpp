// Masks for dropout. The CPU's kernel draws a double for each element, on one thread.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/bernoulli_native.h>
#include <ATen/ops/empty_like.h>

#include <cmath>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/kernels/call.h"

namespace dipu::backend {
namespace {

struct Coins {
  bool* heads;
  int64_t count;
  uint64_t seed;
  uint64_t threshold;  // Of 32 bits, that a head lies below.
};

// SplitMix64, whose every word is a function of its place, gives two coins.
void flip_pairs(void* context, int64_t begin, int64_t end) {
  const auto [heads, count, seed, threshold] = *static_cast<Coins*>(context);
  for (int64_t pair = begin; pair < end; ++pair) {
    uint64_t bits = seed + static_cast<uint64_t>(pair) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    bits ^= bits >> 31;
    heads[2 * pair] = bits >> 32 < threshold;
    if (2 * pair + 1 < count) heads[2 * pair + 1] = (bits & UINT32_MAX) < threshold;
  }
}

Tensor& flip_coins(Tensor& self, double chance, std::optional<at::Generator> generator) {
  if (!(chance >= 0 && chance <= 1) || self.is_complex()) {  // For the error.
    return at::native::bernoulli_(self, chance, std::move(generator));
  }
  const bool is_direct = self.scalar_type() == at::kBool && self.is_non_overlapping_and_dense();
  const Tensor mask = is_direct ? self : at::empty_like(self, at::kBool);
  Coins coins{mask.mutable_data_ptr<bool>(), mask.numel(),
              at::check_generator<at::CPUGeneratorImpl>(generator)->random64(),
              static_cast<uint64_t>(std::llround(chance * 0x1p32))};
  constexpr int64_t kPairsPerThread = 1 << 14;
  parallel_for((coins.count + 1) / 2, kPairsPerThread, flip_pairs, &coins);
  return is_direct ? self : self.copy_(mask);
}

void add_coin_adapters(Adapters& adapters) {
  adapters.add<kOnCpu, flip_coins>({"bernoulli_.float"},
                                   {.reason = "The CPU's kernel draws slowly, on one thread."});
}
const AdapterFile kCoinAdapters(add_coin_adapters);

}  // namespace
}  // namespace dipu::backend
