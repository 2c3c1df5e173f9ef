"""MLX: Metal on a Mac, CUDA with `mlx[cuda]`, and elsewhere its CPU device as a stand-in."""
