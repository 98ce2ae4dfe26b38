import pytest
import rig

import kvactor

# Logging belongs to the whole process, so each case has its own.
START = """
    import logging
    logging.basicConfig(stream=sys.stdout, level="INFO", format="%(levelname)s %(labels)s")
    logger = logging.getLogger("kv")
    kvactor.set_logging("info", logger=logger)
    def fail(name):
        cache = rig.open_cache(rig.start())
        cache.save([1], b"short", trace_id=name).status()
        return cache
"""


def test_every_record_reaches_the_logger_before_the_exit():
    lines = rig.output_of(START, "caches = [fail('first'), fail('second')]")
    assert len(lines) == 2
    assert all(line.startswith("INFO Labels(") for line in lines)
    assert sorted(line.split("'")[1] for line in lines) == ["first", "second"]


def test_a_filter_that_raises_loses_only_its_own_record():
    program = """
        sys.stderr = sys.stdout
        logger.addFilter(lambda record: 1 / (record.labels.trace_id != "first"))
        fail("first")
        fail("second")
    """
    lines = rig.output_of(START, program)
    assert lines[-2].startswith("ZeroDivisionError")
    assert "second" in lines[-1]


def test_a_logger_that_blocks_holds_up_neither_the_calls_nor_the_exit():
    program = """
        kvactor.set_logging("info", lines_per_second=100_000, logger=logger)
        logger.addFilter(lambda _: threading.Event().wait())
        cache = fail("first")
        # Together, these records are several times what the pipe holds.
        print(any(cache.save([1], b"short", trace_id="x" * 100).status() for _ in range(2000)))
        cache.save([1], rig.data(1)).wait()
        print(rig.loaded(cache, [1]) == rig.data(1))
    """
    assert rig.output_of(START, program) == ["False", "True"]


def test_a_forked_child_logs_to_stderr():
    program = """
        if os.fork() == 0:
            os.dup2(1, 2)
            fail("child")
        else:
            os.wait()
    """
    [line] = rig.output_of(START, program)
    assert "child" in line
    assert "Labels(" not in line


@pytest.mark.parametrize(
    ("name", "value"), [("level", "loud"), ("lines_per_second", -1), ("logger", "kvactor")]
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(kvactor.InvalidInput, match=name):
        kvactor.set_logging(**{name: value})


def test_the_pipe_does_not_take_the_place_of_a_closed_stream():
    program = """
        import logging
        out = os.dup(1)
        os.close(0)
        os.close(1)
        kvactor.set_logging(logger=logging.getLogger("kv"))
        taken = [os.path.exists(f"/proc/self/fd/{number}") for number in (0, 1)]
        os.dup2(out, 1)
        print(taken)
    """
    assert rig.output_of(program) == ["[False, False]"]
