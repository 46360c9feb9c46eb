#include "dipu/conform/check.h"

#include <array>
#include <cstdlib>
#include <filesystem>
#include <latch>
#include <thread>

#include "dipu/conform/supervisor.h"
#include "dipu/core/runtime/visible_devices.h"

namespace dipu::conform {
namespace {

const char* library_path = nullptr;
bool is_started = false;

std::string name_of(DipuStatus status) {
  constexpr std::array kNames = {"OK",          "NOT_READY", "OUT_OF_MEMORY",
                                 "UNSUPPORTED", "INVALID",   "DEVICE_LOST"};
  return concat("DIPU_", kNames.at(status));
}

Vendor load() {
  const InFunction mark("dipu_vendor_open");
  try {
    // As in an import, a vendor can read the settings of those that are built in.
    namespace fs = std::filesystem;
    std::error_code ignored;
    const fs::path built = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
    for (const fs::path& library : fs::directory_iterator(built / "vendors", ignored)) {
      if (!fs::equivalent(library, library_path, ignored)) Vendor::load(library);
    }
    return Vendor::load(library_path);
  } catch (const std::exception& refusal) {
    wrong("dipu_vendor_open", refusal.what());
  }
}

std::vector<int32_t> start() {
  if (table()->present != nullptr) DIPU_MUST(present);
  int32_t count = 0;
  DIPU_MUST(device_count, &count);
  is_started = true;
  if (count < 1) wrong("device_count", concat("it counted ", count, " devices"));
  const bool is_hidden_already = (table()->flags & DIPU_VENDOR_HIDES_DEVICES) != 0;
  const char* list = is_hidden_already ? nullptr : std::getenv("CUDA_VISIBLE_DEVICES");
  std::vector<int32_t> visible = select_visible_devices(list, count).ordinals;
  if (visible.empty()) wrong("device_count", "CUDA_VISIBLE_DEVICES hides every device. Unset it");
  tell({"fact", "devices", std::to_string(visible.size())});
  return visible;
}

}  // namespace

void wrong(const std::string& function, const std::string& detail, const char* rule) {
  const std::string place = rank_count() > 1 ? concat("in process ", rank(), ", ") : "";
  tell({"wrong", place + detail, function, rule});
  std::_Exit(1);
}

void absent(const std::string& reason) { throw NotRun("absent", reason); }

void untested(const std::string& reason) { throw NotRun("untested", reason); }

void use_library(const char* path) { library_path = path; }

const Vendor& table() {
  static const Vendor loaded = load();
  return loaded;
}

const std::vector<int32_t>& devices() {
  static const std::vector<int32_t> visible = start();
  return visible;
}

DipuDeviceInfo info_of(int32_t device) {
  DipuDeviceInfo info{.struct_size = sizeof(DipuDeviceInfo),
                      .free_memory = DIPU_UNKNOWN_BYTES,
                      .compute_units = 1,
                      .alignment = 64};
  DIPU_MUST(device_info, device, &info);
  return info;
}

void finalize_if_started() {
  const InFunction mark("finalize");
  if (is_started && table()->finalize != nullptr) table()->finalize();
  is_started = false;
}

bool Reply::is_ok_or(DipuStatus other) const {
  if (status != other) must_be(DIPU_OK);
  return status == DIPU_OK;
}

void Reply::must_be(DipuStatus expected) const {
  if (status == expected) return;
  wrong(function, concat("it returned ", name_of(status), ", not ", name_of(expected),
                         message.empty() ? "" : ": ", message));
}

Reply ask(std::string function, const std::function<DipuStatus(DipuError*)>& call) {
  if (const size_t arrow = function.find("->"); arrow != std::string::npos) {
    function.replace(arrow, 2, ".");
  }
  if (has_hung(function)) {
    tell({"blocked", concat("it needs ", function, ", which hangs")});
    std::_Exit(1);
  }
  std::array<DipuError, 2> errors{};  // The second shows an overrun of the first.
  int status = 0;
  try {
    const InFunction mark(function);
    status = call(errors.data());
  } catch (...) {
    wrong(function, "it threw an exception", "A function lets no C++ exception escape.");
  }
  if (status < DIPU_OK || status > DIPU_DEVICE_LOST) {
    wrong(function, concat("it returned ", status), "A function returns a DipuStatus.");
  }
  constexpr const char* kRule = "A function that fails writes the cause into `error`, within it.";
  Reply reply{function, static_cast<DipuStatus>(status)};
  if (errors[1].message[0] != '\0') wrong(function, "its message is too long", kRule);
  if (status == DIPU_OK || status == DIPU_NOT_READY) return reply;
  if (errors[0].message[0] == '\0') {
    wrong(function, concat("it returned ", name_of(reply.status), " with no message"), kRule);
  }
  reply.message = message_of(errors[0]);
  return reply;
}

void on_threads(const std::function<void(int)>& work) {
  constexpr int kThreads = 4;
  std::latch all_started(kThreads);
  std::array<std::thread, kThreads> threads;
  for (int index = 0; index < kThreads; ++index) {
    threads.at(index) = std::thread([&, index] {
      all_started.arrive_and_wait();
      work(index);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace dipu::conform
