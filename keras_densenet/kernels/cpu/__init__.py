"""The CPU engine: float32 dense layers on NumPy arrays, compiled by Numba. Start reading at `engine.py`."""
