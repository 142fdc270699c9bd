"""What a trained model is worth: metrics, warnings and shortcuts."""
