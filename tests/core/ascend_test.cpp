// What the Ascend adaptor decides from names alone.
#include <gtest/gtest.h>

#include "vendors/ascend/runtime/chip.h"
#include "vendors/ascend/runtime/machine.h"

namespace dipu::ascend {
namespace {

TEST(AscendChip, IsKnownOnlyByItsWholeName) {
  for (const char* name : {"Ascend910B1", "Ascend910B2C", "Ascend910B4-1", "Ascend910_9391",
                           "Ascend910_9363", "Ascend950PR_9599"}) {
    EXPECT_TRUE(Chip(name).is_a2_or_later()) << name;
    EXPECT_FALSE(Chip(name).is_for_inference()) << name;
  }
  for (const char* name : {"Ascend910B", "Ascend910ProB", "Ascend910B9", "910B1", "Ascend", ""}) {
    EXPECT_FALSE(Chip(name).is_a2_or_later()) << name;
    EXPECT_FALSE(Chip(name).is_for_inference()) << name;
  }
  for (const char* name : {"Ascend310P3", "Ascend310B1", "Ascend310B4"}) {
    EXPECT_FALSE(Chip(name).is_a2_or_later()) << name;
    EXPECT_TRUE(Chip(name).is_for_inference()) << name;
  }
}

TEST(AscendDriver, ReleasesFollowTheirCandidates) {
  for (const char* version : {"24.1.rc3", "24.1.RC3.b060", "24.1.0", "24.1.0.3", "25.0.rc1"}) {
    EXPECT_TRUE(is_at_least_24_1_rc3(version)) << version;
  }
  for (const char* version : {"24.1.rc2.2", "24.1.RC1", "23.0.7", "24.1.t10", "24.1", "new", ""}) {
    EXPECT_FALSE(is_at_least_24_1_rc3(version)) << version;
  }
}

}  // namespace
}  // namespace dipu::ascend
