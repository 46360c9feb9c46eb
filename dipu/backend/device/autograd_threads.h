#pragma once

namespace dipu::backend {

// Autograd counts devices at the first backward pass. If that came before dipu was imported, this
// starts the threads that are missing. Call it at the device's first use.
void start_missing_autograd_threads();

// On a thread that is in a backward pass, starts to listen for Ctrl-C, once for each pass.
void listen_for_ctrl_c_in_backward();
// Whether it has been pressed since this thread began to listen, or last asked.
bool take_ctrl_c_in_backward();

// Returns once autograd's device threads have let go of every earlier backward pass.
//
// `backward()` returns before its device thread has dropped the pass's Python objects. If the
// interpreter starts to finalise in between, that thread is killed while it waits for the GIL, and
// the process aborts. Call this from an exit hook, with the GIL released.
void settle_autograd_threads();

}  // namespace dipu::backend
