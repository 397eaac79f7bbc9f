"""Generating images from noise: training, reflow, distillation, sampling, inversion and editing."""
