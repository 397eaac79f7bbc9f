"""A trained diffusion model as a velocity field, by a change of time and scale."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

Prediction = Literal["epsilon", "v_prediction", "sample"]
_TRAINING_GAIN = 4.0


@dataclass(frozen=True)
class DiffusionConfig:
    unet: dict[str, Any]
    """The arguments of diffusers' `UNet2DModel`."""
    prediction: Prediction
    timesteps: int
    gain: float | None = None
    """None is the exact conversion. A number bounds how far the network's output is magnified.

    Predicted noise is divided by α, which falls to 1/157 or less. That is too ill-conditioned to train.
    """


class DiffusionField(nn.Module):
    """Images (B, C, H, W) and times (B,) to the velocity of the straight path.

    A diffusion model sees `α x1 + β noise` with `α² + β² = 1`. That is the straight path's point at
    `t = α / (α + β)`, divided by `sqrt(t² + (1 - t)²)`. The model's output gives estimates of x1
    and of the noise, and the velocity is their difference. Euler's method on it is DDIM.
    """

    times: Tensor
    """The time t of each timestep, from the noisiest to the cleanest."""

    def __init__(self, config: DiffusionConfig) -> None:
        from diffusers import UNet2DModel

        super().__init__()
        self.config = config
        self.unet = UNet2DModel(**config.unet).to(memory_format=torch.channels_last)
        self.register_buffer("times", torch.linspace(0, 1, config.timesteps))

    def train(self, mode: bool = True) -> DiffusionField:
        """A model that is once trained has a bounded gain from then on."""
        if mode:
            self.config = replace(self.config, gain=_TRAINING_GAIN)
        return super().train(mode)

    def set_schedule(self, alphas_cumprod: Tensor) -> None:
        """Take the times from a diffusers scheduler's α² at each timestep."""
        signal = alphas_cumprod.double().flip(0)
        self.times.copy_(signal.sqrt() / (signal.sqrt() + (1 - signal).sqrt()))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        t = t[:, None, None, None]
        seen = x / torch.hypot(t, 1 - t)
        known = t.clamp(self.times[0], self.times[-1])  # the model knows no other noise levels
        alpha, beta = (share / torch.hypot(known, 1 - known) for share in (known, 1 - known))
        output = self.unet(
            seen.contiguous(memory_format=torch.channels_last), self._timestep(known.flatten())
        ).sample
        output = output[:, : x.shape[1]].to(x.dtype)  # further channels are a learnt variance
        least = 1e-6 if self.config.gain is None else 1 / self.config.gain
        if self.config.prediction == "epsilon":
            image, noise = (seen - beta * output) / alpha.clamp(min=least), output
            if self.config.gain is None:
                # Before the model's first time its estimate is mostly magnified error, which a long
                # first step would carry into every sample's colours. It fades to mid-grey at t = 0.
                image = image * (t / known.clamp(min=least)).clamp(max=1)
        elif self.config.prediction == "sample":
            image, noise = output, (seen - alpha * output) / beta.clamp(min=least)
        else:
            image, noise = alpha * seen - beta * output, beta * seen + alpha * output
        return image - noise

    def _timestep(self, t: Tensor) -> Tensor:
        """The fractional timestep of each time, by linear interpolation."""
        after = torch.searchsorted(self.times, t.to(self.times)).clamp(1, len(self.times) - 1)
        between = (t - self.times[after - 1]) / (self.times[after] - self.times[after - 1])
        return len(self.times) - after - between
