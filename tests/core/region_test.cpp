// The bytes of random views, against a list of every byte.
#include <random>
#include <set>

#include "dipu/core/runtime/transfer.h"
#include "tests/core/support.h"
#include "vendors/simulator/footprint.h"

namespace dipu::test {
namespace {

constexpr int kViews = 500;
constexpr size_t kStorageBytes = 128 << 10;

using Bytes = std::set<size_t>;

// With any strides: overlapping, repeating, and some far enough apart not to be read together.
struct View {
  explicit View(std::mt19937& random)
      : item(size_t{1} << (random() % 3)), offset(static_cast<int64_t>(random() % 20)) {
    for (size_t rank = random() % 5; rank > 0; --rank) {
      sizes.push_back(static_cast<int64_t>(random() % 30 == 0 ? 0 : 1 + (random() % 4)));
      strides.push_back(static_cast<int64_t>((random() % 13) + (random() % 8 == 0 ? 2500 : 0)));
    }
    add_bytes(0, offset);
    region = Region::of_view(offset, sizes, strides, item);
  }

  void add_bytes(size_t dim, int64_t element) {
    if (dim == sizes.size()) {
      for (size_t i = 0; i < item; ++i) bytes.insert((element * item) + i);
      return;
    }
    for (int64_t i = 0; i < sizes[dim]; ++i) add_bytes(dim + 1, element + (i * strides[dim]));
  }

  [[nodiscard]] simulator::Footprint footprint_in(void* storage) const {
    constexpr std::array kDtypes = {DIPU_UINT8, DIPU_INT16, DIPU_INT32};
    return simulator::Footprint(DipuTensor{.storage = storage,
                                           .storage_bytes = kStorageBytes,
                                           .offset = offset,
                                           .sizes = sizes.data(),
                                           .strides = strides.data(),
                                           .rank = static_cast<int32_t>(sizes.size()),
                                           .dtype = kDtypes[item / 2]});
  }

  size_t item;
  int64_t offset;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  Bytes bytes;
  Region region;
};

class Views : public SimTest {
 protected:
  // NOLINTNEXTLINE(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed): tests repeat.
  std::mt19937 random{5};
};

TEST_F(Views, RegionHasExactlyTheirBytes) {
  for (int i = 0; i < kViews; ++i) {
    const View view(random);
    Bytes covered;
    view.region.for_each_run([&](size_t start) {
      for (size_t byte = 0; byte < view.region.run_bytes; ++byte) covered.insert(start + byte);
    });
    ASSERT_EQ(covered, view.bytes);
    ASSERT_EQ(view.region.span(), covered.empty() ? 0 : *covered.rbegin() + 1 - *covered.begin());
  }
}

TEST_F(Views, MeetInTheRaceCheckOnlyIfTheyShareAByte) {
  std::vector<char> storage(kStorageBytes);
  std::array<int, 2> outcomes{};
  for (int i = 0; i < 4 * kViews; ++i) {
    const View one(random);
    const View other(random);
    if (one.bytes.empty() || other.bytes.empty()) continue;
    const bool is_shared =
        std::ranges::any_of(one.bytes, [&](size_t byte) { return other.bytes.contains(byte); });
    ASSERT_EQ(one.footprint_in(storage.data()).meets(other.footprint_in(storage.data())),
              is_shared);
    ++outcomes[is_shared ? 1 : 0];
  }
  EXPECT_GT(std::ranges::min(outcomes), kViews / 2);
}

TEST_F(Views, GoUpAloneAndComeDownWholeWithOrWithoutRowCopies) {
  const DipuRowGroup declining = {.struct_size = sizeof(DipuRowGroup),
                                  .copy = [](auto...) { return DIPU_UNSUPPORTED; }};
  for (const DipuRowGroup* rows : {sim()->rows, &declining, decltype(&declining){}}) {
    DipuVendor table = table_of(sim());
    table.rows = rows;
    const Vendor vendor(&table);
    Device own(vendor, 0, 0);
    Stream& stream = own.default_stream();
    CachingAllocator memory(own, {});
    Block* block = memory.allocate(kStorageBytes, stream);
    std::vector<uint8_t> expected(kStorageBytes);
    copy_blocking(stream, DIPU_COPY_HOST_TO_DEVICE, block->address, expected.data(), kStorageBytes);
    for (uint8_t mark = 1; mark < 100; ++mark) {
      const View written(random);
      const View read(random);
      std::vector<uint8_t> host(kStorageBytes, mark);
      copy_regions(stream, DIPU_COPY_HOST_TO_DEVICE, block->address, host.data(),
                   {&written.region, 1});
      for (const size_t byte : written.bytes) expected[byte] = mark;
      copy_regions(stream, DIPU_COPY_DEVICE_TO_HOST, host.data(), block->address,
                   {&read.region, 1});
      for (const size_t byte : read.bytes) ASSERT_EQ(host[byte], expected[byte]);
      copy_blocking(stream, DIPU_COPY_DEVICE_TO_HOST, host.data(), block->address, kStorageBytes);
      ASSERT_TRUE(host == expected);
    }
    memory.free(block);
  }
}

}  // namespace
}  // namespace dipu::test
