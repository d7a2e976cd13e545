"""The operators that scikit-learn, LightGBM and XGBoost are exported to."""

DOMAIN = "ai.onnx.ml"
