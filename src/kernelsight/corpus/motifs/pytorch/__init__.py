"""What the motifs written in PyTorch share. These modules load torch, so families import them late."""
