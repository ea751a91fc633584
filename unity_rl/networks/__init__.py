"""Networks. Tensors lead with (slots, batch), and each part that Unity runs adds its own ONNX nodes."""
