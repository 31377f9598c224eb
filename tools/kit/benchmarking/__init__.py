"""Measures time and memory beside NVIDIA's tools."""
