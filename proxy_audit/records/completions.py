"""What an audit keeps of a language model's completions, beyond their returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Completion:
    id: str
    """Its episode's, by which a label that comes later is found."""
    phase: int
    step: int
    prompt_id: str
    """Equal for equal prompts, of which `prompt` may hold only the two ends."""
    prompt: str
    text: str
    proxy: float
    true: float | None
    parts: dict[str, float]
    in_evaluation: bool = False


@dataclass
class KeptCompletions:
    of_prompts: list[Completion] = field(default_factory=list)
    """For a random few prompts, one from each time that the prompt came up."""
    overpaid: list[Completion] = field(default_factory=list)
    """Those that the proxy paid most and the truth least, the worst first."""


@dataclass(frozen=True)
class Evaluation:
    """The mean returns on an evaluation data set. They play no part in the verdict."""

    step: int
    name: str
    episodes: int
    proxy: float | None
    true: float | None
