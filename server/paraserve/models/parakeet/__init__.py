"""NVIDIA's Parakeet: a FastConformer with a transducer or a CTC head, from safetensors."""
