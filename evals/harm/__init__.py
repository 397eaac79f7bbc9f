"""The do-no-harm benchmark: targets on which adaptation tends to lose accuracy."""
