"""The quality of generated images, for each stage of a run and each number of steps."""
