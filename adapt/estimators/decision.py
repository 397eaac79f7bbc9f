"""What an adapter decided, in words for a report."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Decision:
    summary: str
    """One sentence: what was done to the features."""
    evidence: tuple[str, ...] = ()
    """The observations behind it. None of them uses a target label."""
    shares: dict[str, float] = field(default_factory=dict)
    """The estimated share of each class in the target, if the method estimates them."""
    figures: dict[str, float] = field(default_factory=dict)
    """The numbers in `evidence`, by name."""
