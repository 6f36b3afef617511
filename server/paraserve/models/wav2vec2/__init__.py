"""wav2vec2 with a CTC head, straight from safetensors."""
