"""Ctrl-C, exit and fork, each in a process of its own."""

import pytest
import rig

START = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    runtime = rig.start()
    cache = rig.open_cache(runtime)
    cache.save([1], rig.data(1)).wait()
"""

# Each callback starts the next load, so the completion thread keeps asking for the GIL.
CHURN = """
    def again(load=None):
        if load is None or load.status().code is not kvactor.Code.SHUT_DOWN:
            cache.load([1], bytearray(rig.BLOCK)).then(again)
    runtime.start_tracing(sink=lambda spans: None)
    runtime.correlation.set_request_callback(lambda request: 1)
    again()
    again()
"""


@pytest.mark.parametrize(
    ("wait", "outcome"),
    [
        ("load.wait()", "CANCELLED"),
        ("load.wait_for(rig.TIMEOUT)", "CANCELLED"),
        ("load.wait_layer(0)", "CANCELLED"),
        ("next(iter(subscription))", "OK"),
    ],
)
def test_ctrl_c_interrupts_a_wait(wait, outcome):
    program = f"""
        subscription = cache.subscribe()
        dam = rig.Dam(cache)
        load = cache.load([1], bytearray(rig.BLOCK))
        go = threading.Event()
        threading.Thread(target=lambda: (go.wait(), os.kill(os.getpid(), signal.SIGINT))).start()
        with rig.no_preemption():
            try:
                go.set()
                {wait}
            except KeyboardInterrupt:
                print("interrupted")
        dam.open()
        print(load.status().code.name, rig.loaded(cache, [1]) == rig.data(1))
    """
    assert rig.output_of(START, program) == ["interrupted", f"{outcome} True"]


def test_ctrl_c_inside_the_request_callback_is_not_lost():
    program = """
        runtime.correlation.set_request_callback(lambda _: signal.raise_signal(signal.SIGINT))
        try:
            cache.match([1]).wait()
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert rig.output_of(START, program) == ["interrupted"]


def test_exit_ends_the_operations_in_flight_and_runs_their_callbacks():
    program = """
        dam = rig.Dam(cache)
        load = cache.load([1], bytearray(rig.BLOCK))
        load.then(lambda load: print(load.status().code.name))
        cache.save([2], bytearray(rig.BLOCK))
        threading.Thread(target=lambda: (load.status(), dam.open()), daemon=True).start()
    """
    assert rig.output_of(START, program) == ["SHUT_DOWN"]


def test_close_while_a_thread_that_has_used_the_runtime_lives_on():
    program = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1) as starter, ThreadPoolExecutor(1) as opener:
            with ThreadPoolExecutor(1) as saver:
                runtime = starter.submit(rig.start).result()
                cache = opener.submit(rig.open_cache, runtime).result()
                saver.submit(cache.save, [1], rig.data(1)).result().wait()
                runtime.close()
        print("closed")
    """
    assert rig.output_of(program) == ["closed"]


def test_exit_while_a_callback_is_stuck():
    program = """
        dam = rig.Dam(cache)
        load = cache.load([1], bytearray(rig.BLOCK))
        print("exiting")
    """
    assert rig.output_of(START, program) == ["exiting"]


@pytest.mark.parametrize("attempt", range(3))
def test_exit_while_daemon_threads_call_and_wait(attempt):
    program = """
        def repeat(call, begun):
            while True:
                call()
                begun.set()
        subscription = cache.subscribe()
        threading.Thread(target=lambda: list(subscription), daemon=True).start()
        for call in (
            lambda: cache.load([1], bytearray(rig.BLOCK)).status(),
            lambda: cache.load([1], bytearray(rig.BLOCK)).wait_layer(0, check=False),
            lambda: cache.keys(range(4096)),
            lambda: cache.save([2], bytearray(rig.BLOCK)).then(lambda _: None),
        ):
            begun = threading.Event()
            threading.Thread(target=repeat, args=(call, begun), daemon=True).start()
            begun.wait()
        print("exiting")
    """
    assert rig.output_of(START, CHURN, program) == ["exiting"]


def test_a_later_exit_handler_gets_errors():
    program = """
import atexit
def late():
    print(cache.match([1]).status().code.name)
    try:
        rig.start()
    except kvactor.Error as error:
        print(error.message)
atexit.register(late)
import kvactor, rig
cache = rig.open_cache(rig.start())
    """
    result = rig.python("-c", program)
    assert (result.stdout, result.stderr) == ("SHUT_DOWN\nthe interpreter is exiting\n", "")


def test_a_forked_child_has_dead_handles_and_can_start_afresh():
    program = """
        subscription = cache.subscribe()
        session = cache.begin_write([5], rig.TIMEOUT).wait()
        dam = rig.Dam(cache)
        load = cache.load([1], into := bytearray(rig.BLOCK))
        if os.fork() == 0:
            print(load.status().code.name, cache.match([1]).status().code.name, list(subscription))
            session.close()
            own = rig.open_cache(rig.start())
            own.save([2], rig.data(1)).wait()
            rig.run_callbacks(own)
            print(own.match([1, 2], "batch").wait().count(kvactor.Code.OK))
            sys.exit(3)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        dam.open()
        print(load.status().code.name, into == rig.data(1))
    """
    assert rig.output_of(START, program) == ["SHUT_DOWN SHUT_DOWN []", "1", "3", "OK True"]


def test_forks_while_callbacks_run():
    program = """
        codes = set()
        for _ in range(100):
            if os.fork() == 0:
                os._exit(cache.match([1]).status().code)
            codes.add(os.waitstatus_to_exitcode(os.wait()[1]))
        print(*(kvactor.Code(code).name for code in codes))
    """
    assert rig.output_of(START, CHURN, program) == ["SHUT_DOWN"]
