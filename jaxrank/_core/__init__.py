"""Input checks and tuned kernels, each written once. Nothing here is public."""
