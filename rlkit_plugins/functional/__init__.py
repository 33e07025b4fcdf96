"""The maths, as pure functions of tensors. Nothing here imports more than torch."""
