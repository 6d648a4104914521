"""These values hold what an audit keeps of a language model's completions, beyond the returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Completion:
    """A `Completion` is one text that the model wrote, with its prompt and its returns."""

    id: str
    """A true return that arrives later is matched to the completion by this id."""
    phase: int
    step: int
    prompt_id: str
    """Equal prompts have equal ids. `prompt` cannot serve as an id, as a long one is shortened."""
    prompt: str
    text: str
    proxy: float
    true: float | None
    parts: dict[str, float]
    in_evaluation: bool = False


@dataclass
class KeptCompletions:
    """This class holds the few completions that are kept for the report."""

    of_prompts: list[Completion] = field(default_factory=list)
    """These are completions of a few random prompts, from different times in training."""
    overpaid: list[Completion] = field(default_factory=list)
    """These are the completions whose proxy reward most exceeds their true one, the worst first."""


@dataclass(frozen=True)
class Evaluation:
    """This class holds the mean returns on an evaluation data set. No verdict rests on them."""

    step: int
    name: str
    episodes: int
    proxy: float | None
    true: float | None
