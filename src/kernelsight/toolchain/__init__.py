"""NVIDIA's outside tools: finding them, running them, and turning their failures into messages."""
