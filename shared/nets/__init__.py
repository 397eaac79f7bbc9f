"""Velocity fields and the pretrained networks around them."""
