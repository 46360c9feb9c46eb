import ctypes
import gc

import pytest
import torch


def test_streams_rotate_within_each_priority():
    for priority in (0, -1):
        streams = [torch.cuda.Stream(priority=priority) for _ in range(33)]
        assert len(set(streams)) == 32
        assert streams[0] == streams[32]
        assert {stream.priority for stream in streams} == {priority}
    assert torch.cuda.Stream(priority=-100).priority == -1
    assert torch.cuda.Stream.priority_range() == (0, -1)


def test_classes_are_torch_cudas_and_torchs():
    assert type(torch.cuda.current_stream()) is torch.cuda.Stream
    assert issubclass(torch.cuda.Stream, torch.Stream)
    assert issubclass(torch.cuda.Event, torch.Event)
    assert repr(torch.cuda.default_stream()) == "<torch.cuda.Stream device=cuda:0 cuda_stream=0x0>"
    assert repr(torch.cuda.Event()) == "<torch.cuda.Event uninitialized>"


def test_raw_handle_names_the_same_stream():
    stream = torch.cuda.Stream(device=1)
    external = torch.cuda.ExternalStream(stream.cuda_stream, device=1)
    assert isinstance(external, torch.cuda.ExternalStream)
    assert external == stream == torch.cuda.get_stream_from_external(stream.cuda_stream, 1)
    with pytest.raises(ValueError, match="not a stream of device 0"):
        torch.cuda.ExternalStream(stream.cuda_stream, device=0)


def test_accelerator_and_cuda_share_the_current_stream():
    generic = torch.Stream(device="cuda:1")
    with generic:
        assert torch.cuda.current_device() == 1
        assert torch.cuda.current_stream().stream_id == generic.stream_id
    with torch.cuda.Stream() as own:
        assert torch.accelerator.current_stream().stream_id == own.stream_id
    assert torch.cuda.current_stream() == torch.cuda.default_stream(0)


def test_generic_and_cuda_objects_mix():
    generic_event = torch.cuda.Stream().record_event(torch.Event())
    torch.cuda.current_stream().wait_event(generic_event)
    cuda_event = torch.cuda.Event()
    cuda_event.record(torch.Stream(device="cuda:1"))
    torch.cuda.current_stream().wait_stream(torch.Stream(device="cuda"))
    assert generic_event.query()
    assert cuda_event.device == torch.device("cuda:1")


def test_event_rules():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    assert start.device is None
    assert start.query()
    start.record()
    with pytest.raises((RuntimeError, ValueError), match="recorded"):
        start.elapsed_time(end)
    end.record()
    assert start.elapsed_time(end) == -end.elapsed_time(start) >= 0
    with pytest.raises(RuntimeError, match="does not match"):
        start.record(torch.cuda.Stream(device=1))
    del start, end
    gc.collect()


def test_stream_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="no stream with id 999"):
        torch.cuda.Stream(stream_id=999, device_index=0, device_type=1)


def test_backward_runs_on_the_stream_of_its_forward():
    seen = []
    stream = torch.cuda.Stream(device=1)
    with torch.cuda.stream(stream):
        doubled = torch.ones(2, device="cuda:1", requires_grad=True) * 2
        doubled.register_hook(lambda _: seen.append(torch.cuda.current_stream()))
        loss = doubled.sum()
    loss.backward()
    assert seen == [stream]


def test_profiler_times_ops_with_events(capfd):
    x = torch.ones(64, 64, device="cuda")
    with torch.autograd.profiler.profile(use_device="cuda") as profile:
        torch.mm(x, x)
    (product,) = [event for event in profile.key_averages() if event.key == "aten::mm"]
    assert product.device_time_total > 0
    assert "Failed to record" not in capfd.readouterr().err


def test_stream_of_cudarts_can_be_adopted():
    runtime, handle = torch.cuda.cudart(), ctypes.c_void_p()
    assert runtime.cudaStreamCreate(ctypes.addressof(handle)) == 0
    adopted = torch.cuda.ExternalStream(handle.value)
    assert adopted.cuda_stream == handle.value and adopted != torch.cuda.default_stream()
    assert runtime.cudaStreamDestroy(handle.value) == 0
