"""Run folders: training, checkpoints and evaluation."""
