"""Generation, beside llama.cpp, ONNX Runtime and CTranslate2."""
