"""What an adapter decided, in words for a report."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass
class Decision:
    summary: str = ""
    """One sentence: what was done to the features."""
    evidence: tuple[str, ...] = ()
    """The observations behind it. They use no target label but those given to learn from."""
    shares: dict[str, float] = field(default_factory=dict)
    """The estimated share of each class in the target, if the method estimates them."""
    figures: dict[str, float] = field(default_factory=dict)
    """The numbers in `evidence`, by name."""
    config: dict[str, Any] = field(default_factory=dict)
    """The settings of the labelling."""

    def note(self, sentence: str, **figures: float) -> None:
        self.evidence += (sentence,)
        self.figures |= figures

    def stay(self, reason: str) -> None:
        self.summary = f"Nothing was moved, because {reason}."

    def describe_target(self, items: int, unknown: Tensor) -> None:
        """`unknown` has a probability for each distinct one of the target's `items`."""
        if copies := items - len(unknown):
            self.note(f"{copies:,} items are near copies of others, and count once with them.", copies=copies)
        share = (unknown >= 0.5).float().mean().item()
        sentence = f"{share:.0%} of the target looks unlike every class that you trained on."
        self.note(
            sentence if share else "No group of items stands apart from all classes.", unknown_share=share
        )
