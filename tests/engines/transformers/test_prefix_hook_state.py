"""A plain value that a hook reads is a setting, whoever assigns it."""

import pytest
from prefix_support import generate, prefill, tiny_model
from test_prefix_identity import IDS, hit, saved

import kvactor
from kvactor.transformers import PrefixCache


class Steering:
    def __init__(self):
        self.factor = 2
        self.calls = 0

    def __call__(self, _module, _inputs, output):
        self.calls += 1
        return self.factor * output


class Lazy:
    factor = None

    def __call__(self, _module, _inputs, output):
        if self.factor is None:
            self.factor = 1
        return self.factor * output


class Indirect:
    __slots__ = ("factor",)

    def __call__(self, _module, _inputs, output):
        return self.scale() * output

    def scale(self):
        return getattr(self, "factor", 2)


def hooked(hook):
    model = tiny_model()
    model.model.layers[0].mlp.register_forward_hook(hook)
    return model


def serve(prefixes, model):
    past = prefixes.restore(IDS)
    prefixes.save(generate(model, IDS, past), past).wait()


@pytest.mark.parametrize("is_method", [False, True])
@pytest.mark.parametrize("kind", [Steering, Lazy, Indirect])
def test_a_hooks_setting_counts_and_its_own_count_does_not(runtime, kind, is_method):
    steering = kind()
    prefixes = saved(runtime, model := hooked(steering.__call__ if is_method else steering))
    serve(prefixes, model)
    assert hit(prefixes)
    steering.factor = 3
    assert not hit(prefixes)


def test_a_setting_on_the_module_counts_for_a_hook_that_is_added_later(runtime):
    def steer(module, _inputs, output):
        if not hasattr(module, "factor"):
            module.factor = 1
        return module.factor * output

    prefixes = PrefixCache(runtime, model := tiny_model())
    (mlp := model.model.layers[0].mlp).register_forward_hook(steer)
    serve(prefixes, model)
    assert hit(prefixes)
    mlp.factor = 3
    assert not hit(prefixes)


def test_a_revision_vouches_for_a_hook_that_sets_itself_up(runtime, caplog):
    serve(PrefixCache(runtime, model := hooked(Lazy()), revision="a"), model)
    assert hit(PrefixCache(runtime, hooked(Lazy()), revision="a"))
    assert not caplog.messages


def test_a_hook_whose_output_follows_its_count_never_hits(runtime):
    calls = 0

    def steer(_module, _inputs, output):
        nonlocal calls
        calls += 1
        return calls * output

    prefixes = PrefixCache(runtime, model := hooked(steer))
    with pytest.raises(kvactor.InvalidInput, match="hook"):
        serve(prefixes, model)
    prefixes.save(IDS, prefill(model, IDS)).wait()
    assert not hit(prefixes)
