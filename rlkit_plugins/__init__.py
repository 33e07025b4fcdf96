"""Fast TorchRL parts that are exact at episode boundaries. Import them from the subpackages."""
