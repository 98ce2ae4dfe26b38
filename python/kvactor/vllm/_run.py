"""What the scheduler's half keeps about a request while vLLM runs it."""

from dataclasses import dataclass, field
from typing import Any

from ._groups import Group
from ._hand_off import Tail
from ._hints import Hints
from ._served import Salt


@dataclass(slots=True)
class Run:
    """A request whose blocks are cached, from its admission until it is preempted or finished."""

    request: Any
    number: int
    preemptions: int
    salt: Salt
    hints: Hints
    known_keys: dict[Group, list[int]] = field(default_factory=dict)
    hands_off: bool = False
    """Whether a decoder will go on from its prompt."""
    tail: Tail | None = None
    """If it hands off: the end of the prompt, unless only whole blocks can be handed off."""
    own_tokens: int | None = None
    """Beside other connectors: how many tokens vLLM's own cache and kvactor have given it."""
    hit_tokens: int | None = None
    """How many tokens it did not have to compute. None until its first step."""
    saved_blocks: dict[Group, int] = field(default_factory=dict)
    """How many leading blocks need no further save. For a recurrent group, the last saved state."""
    has_saved_prompt: bool = False
    has_saved_all: bool = False
    is_followed: bool = False
    """Whether the planner of saves will look at it again."""
    is_over: bool = False

    def is_running(self) -> bool:
        return not self.is_over and self.preemptions == self.request.num_preemptions

    def has_trusted_prefix(self) -> bool:
        """Whether tokens that another connector has loaded, if any, may be saved as they are."""
        if self.own_tokens is None:
            return True
        request = self.request
        hit_tokens = request.num_computed_tokens if self.hit_tokens is None else self.hit_tokens
        if hit_tokens <= self.own_tokens:
            return True
        # vLLM hears of a failed load only with the output of the step that has used its blocks.
        is_checked = request.num_computed_tokens - request.num_in_flight_tokens > hit_tokens
        # After an update, that connector may still have the blocks of the old weights.
        return bool(is_checked) and self.salt.generation == 0

    def keys(self, group: Group, blocks: int) -> list[int]:
        """The keys of the request's first blocks, which must be whole."""
        keys = self.known_keys.setdefault(group, [])
        if len(keys) < blocks:
            keys += group.keys(self.request, range(len(keys), blocks), self.salt)
        return keys[:blocks]
