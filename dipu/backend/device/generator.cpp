#include "dipu/backend/device/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/PhiloxRNGEngine.h>

#include <cstring>
#include <mutex>

#include "dipu/backend/base/identity.h"
#include "dipu/core/runtime/saved_generator.h"

namespace dipu::backend {
namespace {

// Far from the seeds of other ranks, which often differ by 1.
constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;

thread_local std::optional<RandomDraw> fixed_draw;

class DeviceGenerator final : public c10::GeneratorImpl {
 public:
  // Generators joined by `graphsafe_set_state` share one state.
  struct State {
    std::atomic<uint64_t> seed = c10::default_rng_seed_val;
    std::atomic<uint64_t> offset = 0;
  };

  explicit DeviceGenerator(c10::Device device,
                           std::shared_ptr<State> state = std::make_shared<State>())
      : GeneratorImpl(device, keys_for(c10::DispatchKey::Dense, device)),
        state_(std::move(state)) {}

  static DeviceGenerator& of(c10::GeneratorImpl* generator) {
    auto* own = dynamic_cast<DeviceGenerator*>(generator);
    TORCH_CHECK(own != nullptr, "Expected a '", device_type(),
                "' device type for generator but found '", generator->device().type(), "'");
    return *own;
  }

  RandomDraw reserve(uint64_t words) {
    const std::scoped_lock lock(mutex_);
    return {state_->seed, state_->offset.fetch_add(words)};
  }

  [[nodiscard]] const State* state() const { return state_.get(); }

  [[nodiscard]] uint64_t current_seed() const override { return state_->seed; }

  void set_current_seed(uint64_t seed) override {
    state_->seed = seed;
    state_->offset = 0;
  }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(/*is_cuda=*/true));
    return current_seed();
  }

  [[nodiscard]] uint64_t get_offset() const override { return state_->offset; }

  void set_offset(uint64_t offset) override {
    check_generator_offset(offset);
    state_->offset = offset;
  }

  [[nodiscard]] c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const RandomDraw pair{current_seed(), get_offset()};
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof(pair)}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &pair, sizeof(pair));
    return bytes.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    const auto [seed, offset] = parse_saved_generator(
        {static_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.numel())});
    state_->seed = seed;
    state_->offset = offset;
  }

  [[nodiscard]] c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    return c10::make_intrusive<DeviceGenerator>(device(), state_);
  }

  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& other) override {
    state_ = of(other.get()).state_;
  }

 private:
  [[nodiscard]] DeviceGenerator* clone_impl() const override {
    auto* copy = new DeviceGenerator(device());
    copy->state_->seed = current_seed();
    copy->state_->offset = get_offset();
    return copy;
  }

  std::shared_ptr<State> state_;
};

}  // namespace

const at::Generator& default_generator(c10::DeviceIndex index) {
  static const auto* const generators = [] {
    auto* all = new std::vector<at::Generator>;
    for (int each = 0; each < device_count(); ++each) {
      all->push_back(new_generator(static_cast<c10::DeviceIndex>(each)));
      all->back().seed();
    }
    return all;
  }();
  const int chosen = index == -1 ? current_device_index() : index;
  if (chosen < 0 || chosen >= std::ssize(*generators)) device_at(chosen);
  return (*generators)[chosen];
}

at::Generator new_generator(c10::DeviceIndex index) {
  return at::make_generator<DeviceGenerator>(c10::Device(device_type(), index));
}

RandomDraw reserve_draw(const std::optional<at::Generator>& generator, const Device& device) {
  // An op that draws again must not get the same numbers, nor those of the next op.
  if (fixed_draw)
    return {std::exchange(fixed_draw->seed, fixed_draw->seed + kSeedStep), fixed_draw->offset};
  const at::Generator& source =
      generator && generator->defined() ? *generator : default_generator(label_of(device).index());
  return reserve_words(source, kOffsetStep);
}

RandomDraw reserve_words(const at::Generator& generator, uint64_t words) {
  return DeviceGenerator::of(generator.unsafeGetGeneratorImpl()).reserve(words);
}

at::Generator share_state(const at::Generator& generator) {
  return at::Generator(
      DeviceGenerator::of(generator.unsafeGetGeneratorImpl()).graphsafe_get_state());
}

bool have_one_state(const at::Generator& one, const at::Generator& other) {
  return DeviceGenerator::of(one.unsafeGetGeneratorImpl()).state() ==
         DeviceGenerator::of(other.unsafeGetGeneratorImpl()).state();
}

FixedDraw::FixedDraw(RandomDraw draw) : outer_(std::exchange(fixed_draw, draw)) {}

FixedDraw::~FixedDraw() { fixed_draw = outer_; }

// Stored RNG states are replayed through this mapping, so changing it changes users' numbers.
at::Generator cpu_generator_for(RandomDraw draw) {
  at::Philox4_32 words(draw.seed, /*subsequence=*/draw.offset);
  at::mt19937_data_pod state{.seed_ = draw.seed, .left_ = 1, .seeded_ = true, .next_ = 0};
  for (uint32_t& word : state.state_) word = words();

  at::mt19937 engine;
  engine.set_data(state);
  at::Generator generator = at::make_generator<at::CPUGeneratorImpl>();
  generator.get<at::CPUGeneratorImpl>()->set_engine(engine);
  return generator;
}

}  // namespace dipu::backend
