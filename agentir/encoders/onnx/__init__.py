"""BERT and ModernBERT on a CPU in ONNX Runtime, with neither torch nor transformers."""
